"""DALN: the classifier doubles as the domain critic (Chen et al. 2022)."""

from collections.abc import Callable

import torch
from torch import Tensor

from .base import Method, Setup, Step
from .reversal import reversal_weight, reverse_gradient


def nuclear_wasserstein(source: Tensor, target: Tensor) -> Tensor:
    """NWD: the gap between the nuclear norms of two (batch, classes) probability matrices, per image."""
    return _nuclear_norm(source) / len(source) - _nuclear_norm(target) / len(target)


def frobenius_wasserstein(source: Tensor, target: Tensor) -> Tensor:
    """The same gap in the Frobenius norm, which sees how confident the predictions are but not how diverse."""
    gap: Tensor = torch.linalg.matrix_norm(source) / len(source) - torch.linalg.matrix_norm(target) / len(target)
    return gap


def _nuclear_norm(matrix: Tensor) -> Tensor:
    # SVD has no half-precision kernel and none on MPS, and it raises on NaN, which the loop reports better.
    values = (matrix.cpu() if matrix.is_mps else matrix).float().nan_to_num()
    norm: Tensor = torch.linalg.svdvals(values).sum()
    return norm.to(matrix.device)


class Daln(Method):
    """C maximises the gap at full weight, and G minimises it with a weight that rises over the run."""

    needs_extractor = True

    def __init__(self, setup: Setup, gap: Callable[[Tensor, Tensor], Tensor] = nuclear_wasserstein) -> None:
        super().__init__(setup)
        self.gap = gap

    def loss(self, step: Step) -> Tensor:
        weight = reversal_weight(step.progress)
        source, target = (
            step.model.classifier(reverse_gradient(output.features, weight)).softmax(dim=1)
            for output in (step.source, step.target)
        )
        return -self.gap(source, target)
