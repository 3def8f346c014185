"""DALN: the classifier doubles as the domain critic (Chen et al. 2022)."""

import torch
from torch import Tensor

from .base import Method, Step
from .reversal import reversal_weight, reverse_gradient


def nuclear_wasserstein(source: Tensor, target: Tensor) -> Tensor:
    """NWD: the gap between the nuclear norms of two (batch, classes) probability matrices, per image."""
    return _nuclear_norm(source) / len(source) - _nuclear_norm(target) / len(target)


def _nuclear_norm(matrix: Tensor) -> Tensor:
    # SVD has no half-precision kernel and none on MPS, and it raises on NaN, which the loop reports better.
    values = (matrix.cpu() if matrix.is_mps else matrix).float().nan_to_num()
    norm: Tensor = torch.linalg.svdvals(values).sum()
    return norm.to(matrix.device)


class Daln(Method):
    """C maximises NWD at full weight, and G minimises it with a weight that rises over the run."""

    def loss(self, step: Step) -> Tensor:
        weight = reversal_weight(step.progress)
        source, target = (
            step.model.classifier(reverse_gradient(output.features, weight)).softmax(dim=1)
            for output in (step.source, step.target)
        )
        return -nuclear_wasserstein(source, target)
