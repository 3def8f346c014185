"""What every candidate is trained from, and what a candidate is."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from uda.adapt.data.features import Features
from uda.adapt.pipeline.hints import Hints
from uda.adapt.pipeline.judges import new_judge
from uda.adapt.pipeline.judges.protocol import TargetJudge
from uda.adapt.pipeline.plan import Mode, Plan
from uda.adapt.storage.trained import readout
from uda.adapt.training.loop import Trainer
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.label_free.statistics import ClassStatistics, Indices
from uda.infer.outputs import ArrayOutputs, concatenated
from uda.models.network import Tail

# With trainable stages the source is embedded again and again, so fewer of its images are used.
_SOURCE_IMAGES, _SOURCE_IMAGES_TUNED = 50_000, 2000
_UNCHECKED = (0.0, 1.0)
"""All that can be vouched for when a backbone has trained on the target with no judge from before."""


@dataclass(frozen=True)
class Judged:
    """A model's outputs for the target, and who judges them."""

    outputs: ArrayOutputs
    judge: TargetJudge

    @cached_property
    def predictions(self) -> Indices:
        return self.outputs.probabilities.argmax(axis=1)

    def vouch(self, statistics: ClassStatistics) -> ClassStatistics:
        """Mark statistics that have learnt from these predictions, so that they cannot later be taken for proof."""
        estimate = self.judge.estimate(self.predictions)
        return replace(statistics, vouched=(estimate.low, estimate.value))


@dataclass(frozen=True)
class Candidate:
    """A model that could ship."""

    name: str
    model: Tail
    statistics: ClassStatistics | None
    source_embeddings: Tensor | None
    """Both are of the source under this model's backbone."""
    on_target: Judged | None


class Unadapted(NamedTuple):
    model: Tail
    statistics: ClassStatistics | None


@dataclass(frozen=True)
class Problem:
    plan: Plan
    model: Tail
    """Trained in place. Each candidate takes a copy."""
    source: Features | None
    target: Features | None
    trainer: Trainer
    hints: Hints
    stored_statistics: ClassStatistics | None = None
    """What a given model kept of its source, where there are no source images to take them from."""
    unadapted: Unadapted | None = None
    """What a given model was adapted from."""
    empty: Features | None = None
    """Frames that show nothing."""

    @cached_property
    def known(self) -> Features | None:
        """The source images that statistics are taken from."""
        most = _SOURCE_IMAGES_TUNED if self.plan.trains_backbone else _SOURCE_IMAGES
        return self.source and self.source.sample(most)

    @cached_property
    def judged_target(self) -> Features:
        """A guarded run has read no more of the target than it can judge."""
        assert self.target
        return self.target if self.plan.recipe.guard else self.target.sample(MOST_IMAGES)

    def embed(self, images: Features) -> Tensor:
        return images.embeddings(self.model, self.trainer.device)

    def candidate(self, name: str, stored: ClassStatistics | None, judge: TargetJudge | None = None) -> Candidate:
        """The model as it stands, with the `stored` statistics if they hold for it, and else with the source's.

        Unless a `judge` is given, one is made from its own embeddings.
        """
        statistics, source, judged = stored, None, None
        if self.known:
            source = self.embed(self.known)
            labels, specialised = self.known.labels.numpy(), self.plan.specialised
            statistics = stored or ClassStatistics.of(source.numpy(), labels, specialised=specialised)
            if self.plan.mode is Mode.UNGUARDED and self.plan.trains_backbone:
                statistics = replace(statistics, vouched=_UNCHECKED)
        if self.target:
            with self.trainer.reporter.task("Judging the model on the target"):
                outputs = self.outputs(self.model, self.embed(self.judged_target))
                digests = self.judged_target.ordered_digests if self.hints.labels else []
                judged = Judged(outputs, judge or new_judge(statistics, outputs, digests, self.hints))
        return Candidate(name, self.model.snapshot(), statistics, source, judged)

    @torch.no_grad()
    def outputs(self, model: Tail, embeddings: Tensor) -> ArrayOutputs:
        head, epsilon, device = model.head, self.plan.recipe.epsilon, self.trainer.device
        batches = (readout(head, batch.to(device), epsilon) for batch in embeddings.split(512))
        return concatenated([batch.map(lambda values: values.cpu().numpy()) for batch in batches])
