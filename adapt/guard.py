"""The stages of a run: the source-only model, the adapted one, and the choice between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ..infer.estimate import Verdict
from ..infer.reference import MOST_IMAGES
from ..infer.statistics import ClassStatistics
from ..models.heads import BottleneckHead
from ..models.network import Tail
from ..models.small import SMALL_NETWORKS
from .domain import Domain
from .loop import Trainer
from .methods import SOURCE_ONLY, MethodFactory
from .methods.self_training import PseudoLabels
from .settings import Recipe
from .stand_in import adopt_batch_norm
from .views import Figures, View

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
    source: Domain | None,
    target: Domain | None,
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

    unguarded = bool(methods) and not recipe.guard
    if known and not given and isinstance(model.head, BottleneckHead) and recipe.backbone not in SMALL_NETWORKS:
        embeddings = known.embeddings(model, device)
        templates = ClassStatistics.of(embeddings.numpy(), known.labels.numpy()).templates()
        model.head.start_from(embeddings, torch.from_numpy(templates))
    if unguarded:
        if source is None and target:
            adopt_batch_norm(model, target, device)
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
        return Outcome(first.statistics, recipe.method, figures, "unclear", embeddings={"after": first.embeddings})
    baseline, seen = model.snapshot(), {"before": first.embeddings, "after": first.embeddings}
    kept = Outcome(first.statistics, SOURCE_ONLY, figures, first.judge.verdict(before, before), baseline, figures, seen)
    if not methods:
        return kept

    if source is None and adopt_batch_norm(model, first.target, device):
        # They undo much of a shift, but they ruin a model on a target that has only a few of its classes.
        view = look()
        if view.assess(recipe.epsilon)[1].estimated_accuracy.value < figures.estimated_accuracy.value:
            view = first
            model.load_state_dict(baseline.state_dict())
    # Self-training would make even unrelated images look well classified, so this is asked before it.
    if view.judge.related:
        teacher = _teacher(view, look)
        if isinstance(model.head, BottleneckHead) and not tuned:
            model.head.start_afresh(torch.from_numpy(view.judge.reference.shift))
        trainer.fit("Adapting", model, recipe, source, view.target, [teacher, *methods])
        last = look() if tuned else view
        after, adapted = last.assess(recipe.epsilon)
        # With no source to answer to, a backbone can make any labels look tidy. So it does not get to judge them.
        judge = last.judge if source else view.judge
        collapsed = adapted.collapsed or judge.collapsed(after)
        if not collapsed and last.judge.related and judge.gain(before, after) >= -HARM:
            verdict, seen = judge.verdict(before, after), seen | {"after": last.embeddings}
            return Outcome(last.statistics, recipe.method, adapted, verdict, baseline, figures, seen)
    model.load_state_dict(baseline.state_dict())
    return kept


def _teacher(first: View, look: Callable[[], View]) -> MethodFactory:
    """The term that trains on the reference labels. They improve as the backbone does, if it trains."""
    tuned = bool(len(first.model.stages))

    def label(round_number: int) -> Tensor:
        return torch.from_numpy((look() if round_number else first).judge.labels)

    weight = 1.0 if tuned else 1 + (EVEN_WEIGHT - 1) * first.judge.reference.evenness
    return partial(PseudoLabels, label=label, images=len(first.target), rounds=ROUNDS if tuned else 1, weight=weight)
