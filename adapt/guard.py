"""The stages of a run: the source-only model, the adapted one, and the choice between them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..infer.estimate import Estimate, Judge, Verdict
from ..infer.reference import MOST_IMAGES, reference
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
HARM = 0.02
EVEN_WEIGHT = 0.15
# Embedding costs a pass through the trainable stages, so with any of those fewer images are used.
_STATISTICS_IMAGES, _STATISTICS_IMAGES_TUNED = 50_000, 2000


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
    known = source.sample(_STATISTICS_IMAGES_TUNED if len(model.stages) else _STATISTICS_IMAGES)

    def embed(images: Domain, tail: Tail = model) -> Tensor:
        return images.embedded(tail, trainer.device).values()

    def statistics(tail: Tail = model) -> ClassStatistics:
        return ClassStatistics.of(embed(known, tail).numpy(), known.labels.numpy())

    if isinstance(model.head, BottleneckHead) and recipe.backbone not in SMALL_NETWORKS:
        embeddings = embed(known)
        templates = ClassStatistics.of(embeddings.numpy(), known.labels.numpy()).templates()
        model.head.start_from(embeddings, torch.from_numpy(templates))
    guarded = recipe.guard or not methods
    trainer.fit(
        *(
            ("Training on the source", model, recipe, source)
            if guarded
            else ("Training", model, recipe, source, target, methods)
        )
    )
    summary = statistics()
    if target is None:
        return Outcome(summary, SOURCE_ONLY)

    target = target.sample(MOST_IMAGES)
    embeddings = embed(target)
    judge = Judge(summary, embeddings.numpy())
    before, first = _assess(model, embeddings, judge, recipe)
    if not guarded:
        return Outcome(summary, recipe.method, first, "unclear")
    baseline = copy.deepcopy(model)
    kept = Outcome(summary, SOURCE_ONLY, first, "unchanged" if judge.relatedness >= 0.5 else "unclear", baseline, first)
    if not methods:
        return kept

    if len(model.stages):
        teacher = partial(
            PseudoLabels,
            label=lambda: torch.from_numpy(reference(statistics(), embed(target).numpy()).probabilities),
            images=len(target),
            rounds=ROUNDS,
            weight=1.0,
        )
    else:
        found = judge.reference
        if isinstance(model.head, BottleneckHead):
            model.head.start_afresh(torch.from_numpy(found.shift))
        weight = 1 + (EVEN_WEIGHT - 1) * found.evenness
        label = partial(torch.from_numpy, found.probabilities)
        teacher = partial(PseudoLabels, label=label, images=len(target), rounds=1, weight=weight)
    trainer.fit("Adapting", model, recipe, source, target, [teacher, *methods])

    if len(model.stages):
        summary, embeddings = statistics(), embed(target)
        judge = Judge(summary, embeddings.numpy())
    after, second = _assess(model, embeddings, judge, recipe)
    if judge.relatedness < 0.5 or second.collapsed or judge.gain(before, after) < -HARM:
        model.load_state_dict(baseline.state_dict())
        return kept
    return Outcome(summary, recipe.method, second, judge.verdict(before, after), baseline, first)


@torch.no_grad()
def _assess(model: Tail, embeddings: Tensor, judge: Judge, recipe: Recipe) -> tuple[Indices, Figures]:
    head, device = model.head.eval(), model.head.directions.device
    outputs = [readout(head, batch.to(device), recipe.epsilon) for batch in embeddings.split(512)]
    predictions = torch.cat([probabilities.argmax(dim=1) for probabilities, _, _ in outputs]).cpu().numpy()
    lsd = float(torch.cat([lsd for _, lsd, _ in outputs]).mean())
    return predictions, Figures(lsd, judge.estimate(predictions), judge.collapsed(predictions))
