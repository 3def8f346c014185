"""The stages of a run: the source-only model, the adapted one, and the choice between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from ..infer.estimate import Judge, Verdict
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

BATCH_NORM = "batch-norm"
"""What ships when the target's batch-norm statistics helped, and training on from there did not."""
ROUNDS = 6
"""How often the reference labels are renewed while the backbone trains."""
EVEN_WEIGHT = 0.15
"""The reference labels' weight on a head when the classes look even: the methods are then safe, and can beat them."""
HARM = 0.02
"""The estimated loss of accuracy at which the source-only model is kept."""
DOUBT = 0.1
"""The loss of mean confidence at which the target's batch-norm statistics are not adopted."""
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

    def shipping(name: str, last: View, judge: Judge) -> Outcome | None:
        """The model as it stands, unless it looks worse than the source-only one."""
        after, adapted = last.assess(recipe.epsilon)
        if adapted.collapsed or judge.collapsed(after) or not last.judge.related or judge.gain(before, after) < -HARM:
            return None
        verdict = judge.verdict(before, after)
        rejudged = replace(figures, estimated_accuracy=judge.estimate(before))  # by the judge that gave the verdict
        return Outcome(last.statistics, name, adapted, verdict, baseline, rejudged, seen | {"after": last.embeddings})

    begun, estimate, fallback = before, figures.estimated_accuracy.value, baseline
    if source is None and adopt_batch_norm(model, first.target, device):
        # They undo much of a shift, but ruin a model on a target of a few classes, which they spread over all.
        # Against a model that rightly gives one class, only the doubt that this brings gives them away.
        renormalised = look()
        predictions, rival = renormalised.assess(recipe.epsilon)
        better = rival.estimated_accuracy.value > estimate and renormalised.confidence > first.confidence - DOUBT
        if better and (outcome := shipping(BATCH_NORM, renormalised, renormalised.judge)):
            kept, view, fallback = outcome, renormalised, model.snapshot()
            begun, estimate = predictions, rival.estimated_accuracy.value
        model.load_state_dict(fallback.state_dict())
    # Self-training would make even unrelated images look well classified, so this is asked before it.
    if not view.judge.related:
        return kept

    teacher = _teacher(view, look)
    if isinstance(model.head, BottleneckHead) and not tuned:
        model.head.start_afresh(torch.from_numpy(view.judge.reference.shift))
    trainer.fit("Adapting", model, recipe, source, view.target, [teacher, *methods])
    last = look() if tuned else view
    # With no source to answer to, a backbone can make any labels look tidy. So the judge from before it trained
    # decides, and allows it to stray only as far as the errors that there were to fix can explain.
    strayed = source is None and view.judge.gain(begun, last.assess(recipe.epsilon)[0]) < -max(HARM, (1 - estimate) / 2)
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
