"""The guard's pseudo-labels, as a term beside the chosen method's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .base import Method, Setup, Step


class PseudoLabels(Method):
    """Learn the (images, classes) probabilities that `label` gives the target in each of `rounds` rounds."""

    probabilities: Tensor
    rounds_begun: Tensor

    def __init__(self, setup: Setup, label: Callable[[int], Tensor], images: int, rounds: int, weight: float) -> None:
        super().__init__(setup)
        self.label, self.rounds, self.weight = label, rounds, weight
        # Buffers, so that a checkpoint holds them.
        self.register_buffer("probabilities", torch.zeros(images, setup.classes))
        self.register_buffer("rounds_begun", torch.tensor(0))

    def loss(self, step: Step) -> Tensor:
        current = int(step.progress * self.rounds)
        if int(self.rounds_begun) <= current:
            self.probabilities.copy_(self.label(current))
            self.rounds_begun.fill_(current + 1)
            step.model.train()
        goals = self.probabilities[step.target_rows]
        smoothing = self.recipe.label_smoothing
        return self.weight * functional.cross_entropy(step.target.logits, goals, label_smoothing=smoothing)
