"""The stages of a run: the source-only model, the adapted one, and the choice between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from uda.adapt.config.settings import Recipe
from uda.adapt.data.features import Features
from uda.adapt.methods import SOURCE_ONLY, MethodFactory
from uda.adapt.methods.self_training import PseudoLabels
from uda.adapt.pipeline.views import Figures, View
from uda.adapt.training.batch_norm import adopt_batch_norm
from uda.adapt.training.loop import Trainer
from uda.infer.label_free.estimate import Judge, Verdict
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.label_free.statistics import ClassStatistics
from uda.models.heads import BottleneckHead
from uda.models.network import Tail
from uda.models.small import SMALL_NETWORKS

BATCH_NORM = "batch-norm"
"""What ships when the target's batch-norm statistics helped, and training on from there did not."""
ROUNDS = 6
"""How often the reference labels are renewed while the backbone trains."""
EVEN_WEIGHT = 0.15
"""The reference labels' weight on a head when the classes look even: the methods are then safe, and can beat them."""
HARM = 0.02
"""The estimated loss of accuracy at which the source-only model is kept."""
# With trainable stages the source is embedded again and again, so fewer of its images are used.
_SOURCE_IMAGES, _SOURCE_IMAGES_TUNED = 50_000, 2000


@dataclass(frozen=True)
class Given:
    """Says that the model is trained already, and so is itself the source-only model."""

    statistics: ClassStatistics | None
    """What it kept of its source, where there are no source images to take them from."""


@dataclass(frozen=True)
class Outcome:
    statistics: ClassStatistics | None
    shipped: str
    figures: Figures | None = None
    verdict: Verdict | None = None
    source_only: Tail | None = None
    source_only_figures: Figures | None = None
    embeddings: dict[str, Tensor] = field(default_factory=dict)
    """Of the target's first images, under the backbone `before` and `after` adapting."""


def fit(
    model: Tail,
    recipe: Recipe,
    methods: Sequence[MethodFactory],
    source: Features | None,
    target: Features | None,
    trainer: Trainer,
    given: Given | None = None,
) -> Outcome:
    """Leave in `model` the weights that should ship."""
    tuned, device = bool(len(model.stages)), trainer.device
    known = source.sample(_SOURCE_IMAGES_TUNED if tuned else _SOURCE_IMAGES) if source else None

    def statistics() -> ClassStatistics | None:
        if known is None or (given and given.statistics):
            return given.statistics if given else None
        embeddings = known.embeddings(model, device).numpy()
        return ClassStatistics.of(embeddings, known.labels.numpy(), specialised=known.holds_images)

    def renormalise(images: Features) -> bool:
        with trainer.reporter.task("Trying the target's batch-norm statistics"):
            return adopt_batch_norm(model, images, device, trainer.processes)

    unguarded = bool(methods) and not recipe.guard
    if known and not given and isinstance(model.head, BottleneckHead) and recipe.backbone not in SMALL_NETWORKS:
        embeddings = known.embeddings(model, device)
        templates = ClassStatistics.of(embeddings.numpy(), known.labels.numpy()).templates()
        model.head.start_from(embeddings, torch.from_numpy(templates))
    if unguarded:
        if source is None and target:
            renormalise(target)
        trainer.fit("Training", model, recipe, source, target, methods)
    elif not given:
        trainer.fit("Training on the source", model, recipe, source)
    if target is None:
        return Outcome(statistics(), SOURCE_ONLY)

    def look() -> View:
        with trainer.reporter.task("Judging the model on the target"):
            return View(model, statistics(), target.sample(MOST_IMAGES), device)

    first = view = look()
    before, figures = first.assess(recipe.epsilon)
    if unguarded:  # there is no source-only model to compare with
        current = first.statistics if source else None
        return Outcome(current, recipe.method, figures, "unclear", embeddings={"after": first.embeddings})
    baseline, seen = model.snapshot(), {"before": first.embeddings, "after": first.embeddings}
    kept = Outcome(first.statistics, SOURCE_ONLY, figures, first.judge.verdict(before, before), baseline, figures, seen)
    if not methods:
        return kept

    def shipping(name: str, last: View, judge: Judge) -> Outcome | None:
        """The model as it stands, unless to `judge` it looks worse than the source-only one."""
        after, adapted = last.assess(recipe.epsilon)
        if adapted.collapsed or judge.collapsed(after) or not last.judge.related or judge.gain(before, after) < -HARM:
            return None
        return Outcome(
            last.statistics if source else None,  # the stored ones were of the backbone as it was
            name,
            replace(adapted, estimated_accuracy=judge.estimate(after)),
            judge.verdict(before, after),
            baseline,
            replace(figures, estimated_accuracy=judge.estimate(before)),
            seen | {"after": last.embeddings},
        )

    fallback = baseline
    if source is None and renormalise(first.target):
        view = look()
        outcome = shipping(BATCH_NORM, view, view.judge)
        if trainer.processes.broadcast(outcome is None):
            view = first
            model.load_state_dict(baseline.state_dict())
        else:
            kept, fallback = outcome or kept, model.snapshot()
    # Self-training would make even unrelated images look well classified, so this is asked before it.
    if not trainer.processes.broadcast(view.judge.related):
        return kept

    begun = view.assess(recipe.epsilon)[0] if source is None else before
    teacher = _teacher(view, look)
    if isinstance(model.head, BottleneckHead) and not tuned:
        model.head.start_afresh(torch.from_numpy(view.judge.reference.shift))
    trainer.fit("Adapting", model, recipe, source, view.target, [teacher, *methods])
    last = look() if tuned else view
    # With no source to answer to, a backbone can make any labels look tidy. So the judge from before it trained
    # decides, and allows it to stray only as far as the errors that there were to fix can explain.
    leeway = max(HARM, (1 - view.judge.estimate(begun).value) / 2)
    strayed = source is None and view.judge.gain(begun, last.assess(recipe.epsilon)[0]) < -leeway
    if not strayed and (outcome := shipping(recipe.method, last, last.judge if source else view.judge)):
        return outcome
    model.load_state_dict(fallback.state_dict())
    return kept


def _teacher(first: View, look: Callable[[], View]) -> MethodFactory:
    """The term that trains on the reference labels. They improve as the backbone does, if it trains."""
    tuned = bool(len(first.model.stages))

    def label(round_number: int) -> Tensor:
        return torch.from_numpy((look() if round_number else first).judge.labels)

    weight = 1.0 if tuned else 1 + (EVEN_WEIGHT - 1) * first.judge.reference.evenness
    return partial(PseudoLabels, label=label, images=len(first.target), rounds=ROUNDS if tuned else 1, weight=weight)
