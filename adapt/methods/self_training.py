"""The guard's pseudo-labels, as a term beside the chosen method's."""

import torch
from torch import Tensor
from torch.nn import functional

from .base import Method, Setup, Step

# Of the highest probability that label smoothing lets a model reach.
CONFIDENT = 0.8


class FixedLabels(Method):
    """Learn the probabilities that the guard gave each target image beforehand."""

    def __init__(self, setup: Setup, probabilities: Tensor) -> None:
        super().__init__(setup)
        self.probabilities = probabilities

    def loss(self, step: Step) -> Tensor:
        goals = self.probabilities[step.target_rows].to(step.labels.device)
        return functional.cross_entropy(step.target.logits, goals, label_smoothing=self.recipe.label_smoothing)


class Consistency(Method):
    """Give an augmented image the class that its plain form confidently gets (FixMatch, Sohn et al. 2020)."""

    def loss(self, step: Step) -> Tensor:
        with torch.no_grad():
            confidence, labels = step.model.eval()(step.plain_target_inputs).softmax(dim=1).max(dim=1)
        step.model.train()
        smoothing = self.recipe.label_smoothing
        losses = functional.cross_entropy(step.target.logits, labels, label_smoothing=smoothing, reduction="none")
        return torch.where(confidence > CONFIDENT * (1 - smoothing), losses, 0).mean()
