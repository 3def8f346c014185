"""The guard's pseudo-labels, as a term beside the chosen method's."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from uda.adapt.methods.base import Method, Setup, Step


class SelfTraining(Method):
    """Learn the (images, classes) probabilities that `label` gives the target in each of `rounds` rounds."""

    probabilities: Tensor

    def __init__(self, setup: Setup, label: Callable[[int], Tensor], images: int, rounds: int, weight: float) -> None:
        super().__init__(setup)
        self.label, self.rounds, self.weight, self.rounds_begun = label, rounds, weight, 0
        self.register_buffer("probabilities", torch.zeros(images, setup.classes))  # so that a checkpoint holds them

    def get_extra_state(self) -> Tensor:
        """For checkpoints. As a buffer it would live on the GPU, and each step would wait to read it."""
        return torch.tensor(self.rounds_begun)

    def set_extra_state(self, state: Tensor) -> None:
        self.rounds_begun = int(state)

    def loss(self, step: Step) -> Tensor:
        current = int(step.progress * self.rounds)
        if self.rounds_begun <= current:
            self.probabilities.copy_(self.label(current))
            self.rounds_begun = current + 1
            step.model.train()
        goals = self.probabilities[step.target_rows]
        smoothing = self.recipe.label_smoothing
        return self.weight * functional.cross_entropy(step.target.logits, goals, label_smoothing=smoothing)
