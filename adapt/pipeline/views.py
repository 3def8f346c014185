"""The target as a model's backbone sees it at one moment, and the judge that this gives."""

from dataclasses import dataclass

import torch
from torch import Tensor

from uda.adapt.data.features import Features
from uda.adapt.storage.trained import readout
from uda.infer.label_free.estimate import Estimate, Judge
from uda.infer.label_free.statistics import ClassStatistics, Indices
from uda.models.network import Tail


@dataclass(frozen=True)
class Figures:
    """A model's figures on the target."""

    lsd: float
    estimated_accuracy: Estimate
    collapsed: bool


class View:
    """With no `statistics` of a source, the judge goes by the model's own predictions."""

    def __init__(self, model: Tail, statistics: ClassStatistics | None, target: Features, device: torch.device) -> None:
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
        outputs = [readout(self.model.head, batch.to(self.device), epsilon) for batch in self.embeddings.split(512)]
        return [torch.cat(parts).cpu() for parts in zip(*((o.probabilities, o.lsd) for o in outputs), strict=True)]
