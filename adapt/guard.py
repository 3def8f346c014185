"""The stages of a run: the source-only model, the adapted one, and the choice between them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from ..infer.estimate import MOST_IMAGES, Judge
from ..infer.statistics import ClassStatistics
from ..models.network import Network
from ..models.small import SMALL_NETWORKS
from .domain import Domain
from .job import Job
from .loop import Trainer
from .methods import MethodFactory
from .methods.self_training import Consistency
from .settings import Recipe
from .trained import readout


@dataclass(frozen=True)
class Outcome:
    statistics: ClassStatistics
    source_only_weights: dict[str, Tensor] | None
    values: dict[str, Any]

    def figures(self) -> dict[str, Any]:
        return self.values


def fit(
    job: Job,
    network: Network,
    recipe: Recipe,
    methods: Sequence[MethodFactory],
    source: Domain,
    target: Domain | None,
    trainer: Trainer,
) -> Outcome:
    model, baseline, device = network.tail(), None, trainer.device
    if recipe.backbone not in SMALL_NETWORKS and recipe.head == "bottleneck":
        model.head.standardise(source.sample(10_000).embedded(model, device).values())
    if not recipe.guard or not methods or not target:
        trainer.fit("Training", model, recipe, source, target, methods)
    else:
        trainer.fit("Training on the source", model, recipe, source)
        baseline = {name: value.clone() for name, value in model.state_dict().items()}
        if len(model.stages):
            methods = [Consistency, *methods]
        else:
            model.head.shift.copy_(target.values().mean(0) - source.values().mean(0))
        trainer.fit("Adapting", model, recipe, source, target, methods)
    known = source.sample(10_000).embedded(model, device)
    statistics = ClassStatistics.of(known.values().numpy(), known.labels.numpy())
    values: dict[str, Any] = {"shipped": recipe.method}
    if target:
        embeddings = target.sample(MOST_IMAGES).embedded(model, device).values()
        with torch.no_grad():
            probabilities, lsd, _ = readout(model.head.cpu(), embeddings, recipe.epsilon)
        estimate = Judge(statistics, embeddings.numpy()).estimate(probabilities.argmax(1).numpy())
        values |= {"verdict": "unclear", "lsd": float(lsd.mean()), "estimated_accuracy": asdict(estimate)}
    return Outcome(statistics, baseline, values)
