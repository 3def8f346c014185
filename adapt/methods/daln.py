"""DALN: the classifier doubles as the domain critic (Chen et al. 2022)."""

from collections.abc import Callable

import torch
from torch import Tensor

from uda.adapt.methods.base import Method, Setup, Step
from uda.adapt.methods.reversal import reversal_weight, reverse_gradient


def nuclear_wasserstein(source: Tensor, target: Tensor) -> Tensor:
    """NWD: the gap between the nuclear norms of two (batch, classes) probability matrices, per image."""
    return _nuclear_norm(source) / len(source) - _nuclear_norm(target) / len(target)


def frobenius_wasserstein(source: Tensor, target: Tensor) -> Tensor:
    """The same gap in the Frobenius norm, which sees how confident the predictions are but not how diverse."""
    gap: Tensor = torch.linalg.matrix_norm(source) / len(source) - torch.linalg.matrix_norm(target) / len(target)
    return gap


def polar_nuclear_norm(matrix: Tensor) -> Tensor:
    """The nuclear norm as ⟨P, UVᵀ⟩, with UVᵀ from matrix products alone (Newton and Schulz). UVᵀ is its gradient too.

    Each round multiplies a small singular value by 1.5, so those above about 1e-5 of the whole are counted in full.
    """
    wide = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    polar = wide.detach() / torch.linalg.matrix_norm(wide.detach()).clamp_min(1e-12)
    for _ in range(32):
        polar = torch.addmm(polar, polar @ polar.T, polar, beta=1.5, alpha=-0.5)
    return (wide * polar).sum()


def _nuclear_norm(matrix: Tensor) -> Tensor:
    if not matrix.is_cpu:  # an SVD makes the host wait for CUDA, and MPS has none
        return polar_nuclear_norm(matrix.float())
    norm: Tensor = torch.linalg.svdvals(matrix.float().nan_to_num()).sum()  # it raises on NaN, which the loop reports
    return norm


class Daln(Method):
    """C maximises the gap at full weight, and G minimises it with a weight that rises over the run."""

    needs_extractor = needs_source = True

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
