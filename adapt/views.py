"""The target as a model's backbone sees it at one moment, and the judge that this gives."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..infer.estimate import Estimate, Judge
from ..infer.statistics import ClassStatistics, Indices
from ..models.network import Tail
from .domain import Domain
from .trained import readout


@dataclass(frozen=True)
class Figures:
    """A model's figures on the target."""

    lsd: float
    estimated_accuracy: Estimate
    collapsed: bool


class View:
    """With no `statistics` of a source, the judge goes by the model's own predictions."""

    def __init__(self, model: Tail, statistics: ClassStatistics | None, target: Domain, device: torch.device) -> None:
        self.model, self.statistics, self.target, self.device = model, statistics, target, device
        self.embeddings = target.embeddings(model, device)
        self.judge = Judge(statistics, self.embeddings.numpy(), self._read(0.0)[0].numpy())

    def assess(self, epsilon: float) -> tuple[Indices, Figures]:
        """The head's predictions for the target, and its figures."""
        probabilities, lsd = self._read(epsilon)
        predictions = probabilities.argmax(dim=1).numpy()
        return predictions, Figures(
            float(lsd.mean()), self.judge.estimate(predictions), self.judge.collapsed(predictions)
        )

    @torch.no_grad()
    def _read(self, epsilon: float) -> list[Tensor]:
        outputs = [readout(self.model.head, batch.to(self.device), epsilon)[:2] for batch in self.embeddings.split(512)]
        return [torch.cat(parts).cpu() for parts in zip(*outputs, strict=True)]
