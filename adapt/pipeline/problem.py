"""What every candidate is trained from, and what a candidate is."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from uda.adapt.data.features import Features
from uda.adapt.pipeline.plan import Plan
from uda.adapt.storage.trained import readout
from uda.adapt.training.loop import Trainer
from uda.infer.label_free.estimate import Judge
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.label_free.statistics import ClassStatistics, Indices
from uda.infer.outputs import ArrayOutputs, Outputs, concatenated
from uda.models.network import Tail

# With trainable stages the source is embedded again and again, so fewer of its images are used.
_SOURCE_IMAGES, _SOURCE_IMAGES_TUNED = 50_000, 2000


@dataclass(frozen=True)
class Candidate:
    """A model that could ship."""

    name: str
    model: Tail
    statistics: ClassStatistics | None
    """Of the source, under this model's backbone."""
    on_target: "Judged | None"


@dataclass(frozen=True)
class Judged:
    """A model's outputs for the target, and who judges them."""

    outputs: ArrayOutputs
    judge: Judge

    @cached_property
    def predictions(self) -> Indices:
        return self.outputs.probabilities.argmax(axis=1)


@dataclass(frozen=True)
class Problem:
    plan: Plan
    model: Tail
    """Trained in place. Each candidate takes a copy."""
    source: Features | None
    target: Features | None
    trainer: Trainer
    stored_statistics: ClassStatistics | None = None
    """What a given model kept of its source, where there are no source images to take them from."""

    @cached_property
    def known(self) -> Features | None:
        """The source images that statistics are taken from."""
        most = _SOURCE_IMAGES_TUNED if self.plan.trains_backbone else _SOURCE_IMAGES
        return self.source and self.source.sample(most)

    @cached_property
    def judged_target(self) -> Features:
        assert self.target
        return self.target.sample(MOST_IMAGES)

    def embed(self, images: Features) -> Tensor:
        return images.embeddings(self.model, self.trainer.device)

    def statistics(self) -> ClassStatistics | None:
        """Under the backbone as it stands."""
        if self.stored_statistics or self.known is None:
            return self.stored_statistics
        embeddings, labels = self.embed(self.known).numpy(), self.known.labels.numpy()
        return ClassStatistics.of(embeddings, labels, specialised=self.known.holds_images)

    @torch.no_grad()
    def outputs(self) -> ArrayOutputs:
        """Of the model as it stands, for the target."""
        head, epsilon, device = self.model.head, self.plan.recipe.epsilon, self.trainer.device
        batches: list[Outputs[Tensor]] = [
            readout(head, batch.to(device), epsilon) for batch in self.embed(self.judged_target).split(512)
        ]
        return concatenated([batch.map(lambda values: values.cpu().numpy()) for batch in batches])

    def candidate(self, name: str, statistics: ClassStatistics | None, judge: Judge | None = None) -> Candidate:
        """The model as it stands. Unless a `judge` is given, one is made from its own embeddings."""
        judged = None
        if self.target:
            with self.trainer.reporter.task("Judging the model on the target"):
                outputs = self.outputs()
                judged = Judged(outputs, judge or Judge(statistics, outputs.embedding, outputs.probabilities))
        return Candidate(name, self.model.snapshot(), statistics, judged)

    def restore(self, candidate: Candidate) -> None:
        self.model.load_state_dict(candidate.model.state_dict())
