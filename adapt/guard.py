"""The stages of a run: the source-only model, the adapted one, and the choice between them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..infer.estimate import Estimate, Judge, Verdict
from ..infer.reference import MOST_IMAGES
from ..infer.statistics import ClassStatistics, Indices
from ..models.heads import BottleneckHead
from ..models.network import Tail
from ..models.small import SMALL_NETWORKS
from .domain import Domain
from .loop import Trainer
from .methods import SOURCE_ONLY, MethodFactory
from .methods.self_training import PseudoLabels
from .settings import Recipe
from .trained import readout

ROUNDS = 6
"""How often the reference labels are renewed while the backbone trains."""
EVEN_WEIGHT = 0.15
"""The reference labels' weight on a head when the classes look even: the methods are then safe, and can beat them."""
HARM = 0.02
"""The estimated loss of accuracy at which the source-only model is kept."""
# With trainable stages the source is embedded again and again, so fewer of its images are used.
_SOURCE_IMAGES, _SOURCE_IMAGES_TUNED = 50_000, 2000


@dataclass(frozen=True)
class Figures:
    """A model's figures on the target."""

    lsd: float
    estimated_accuracy: Estimate
    collapsed: bool


@dataclass(frozen=True)
class Outcome:
    statistics: ClassStatistics
    shipped: str
    figures: Figures | None = None
    verdict: Verdict | None = None
    source_only: Tail | None = None
    source_only_figures: Figures | None = None


def fit(
    model: Tail,
    recipe: Recipe,
    methods: Sequence[MethodFactory],
    source: Domain,
    target: Domain | None,
    trainer: Trainer,
) -> Outcome:
    """Leave in `model` the weights that should ship."""
    known = source.sample(_SOURCE_IMAGES_TUNED if len(model.stages) else _SOURCE_IMAGES)
    if isinstance(model.head, BottleneckHead) and recipe.backbone not in SMALL_NETWORKS:
        embeddings = known.embeddings(model, trainer.device)
        templates = ClassStatistics.of(embeddings.numpy(), known.labels.numpy()).templates()
        model.head.start_from(embeddings, torch.from_numpy(templates))
    unguarded = bool(methods) and not recipe.guard
    if unguarded:
        trainer.fit("Training", model, recipe, source, target, methods)
    else:
        trainer.fit("Training on the source", model, recipe, source)
    if target is None:
        return Outcome(_statistics(model, known, trainer.device), SOURCE_ONLY)

    look = partial(_View, model, known, target.sample(MOST_IMAGES), trainer.device)
    view = look()
    before, first = view.assess(recipe.epsilon)
    if unguarded:  # there is no source-only model to compare with
        return Outcome(view.statistics, recipe.method, first, "unclear")
    baseline = copy.deepcopy(model)
    kept = Outcome(view.statistics, SOURCE_ONLY, first, view.judge.verdict(before, before), baseline, first)
    # Self-training would make even unrelated images look well classified, so this is asked before it.
    if not methods or not view.judge.related:
        return kept

    teacher = _teacher(view, look)
    if isinstance(model.head, BottleneckHead) and not len(model.stages):
        model.head.start_afresh(torch.from_numpy(view.judge.reference.shift))
    trainer.fit("Adapting", model, recipe, source, view.target, [teacher, *methods])
    view = look() if len(model.stages) else view
    after, second = view.assess(recipe.epsilon)
    if second.collapsed or not view.judge.related or view.judge.gain(before, after) < -HARM:
        model.load_state_dict(baseline.state_dict())
        return kept
    return Outcome(view.statistics, recipe.method, second, view.judge.verdict(before, after), baseline, first)


class _View:
    """Both domains as the model's backbone sees them now."""

    def __init__(self, model: Tail, source: Domain, target: Domain, device: torch.device) -> None:
        self.model, self.target, self.device = model, target, device
        self.statistics, self.embeddings = _statistics(model, source, device), target.embeddings(model, device)
        self.judge = Judge(self.statistics, self.embeddings.numpy())

    @torch.no_grad()
    def assess(self, epsilon: float) -> tuple[Indices, Figures]:
        """The head's predictions for the target, and its figures."""
        outputs = [readout(self.model.head, batch.to(self.device), epsilon) for batch in self.embeddings.split(512)]
        predictions = torch.cat([probabilities.argmax(dim=1) for probabilities, _, _ in outputs]).cpu().numpy()
        lsd = float(torch.cat([lsd for _, lsd, _ in outputs]).mean())
        return predictions, Figures(lsd, self.judge.estimate(predictions), self.judge.collapsed(predictions))


def _teacher(first: _View, look: Callable[[], _View]) -> MethodFactory:
    """The term that trains on the reference labels. They improve as the backbone does, if it trains."""
    tuned = bool(len(first.model.stages))

    def label(round_number: int) -> Tensor:
        return torch.from_numpy((look() if round_number else first).judge.reference.probabilities)

    weight = 1.0 if tuned else 1 + (EVEN_WEIGHT - 1) * first.judge.reference.evenness
    return partial(PseudoLabels, label=label, images=len(first.target), rounds=ROUNDS if tuned else 1, weight=weight)


def _statistics(model: Tail, source: Domain, device: torch.device) -> ClassStatistics:
    embeddings = source.embeddings(model, device).numpy()
    return ClassStatistics.of(embeddings, source.labels.numpy(), specialised=source.holds_images)
