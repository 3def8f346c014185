"""SRDA: make predictions on the target smooth under a small push (Cai et al. 2019)."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from .base import Method, Phase, Setup, Step

Classify = Callable[[Tensor], Tensor]
Noise = Callable[[Classify, Tensor], Tensor]
"""From a function that gives logits, and its input, to a direction of any length for each image."""


def smooth_discrepancy(clean: Tensor, pushed: Tensor) -> Tensor:
    """LSD for each image: the cross-entropy between the predictions from two (..., classes) logit tensors.

    Both sides carry gradient, so this is the clean prediction's entropy plus a KL divergence.
    """
    return -(clean.softmax(dim=-1) * pushed.log_softmax(dim=-1)).sum(dim=-1)


def unit(directions: Tensor) -> Tensor:
    """Scale each image's direction to length 1. A direction of zeros stays zero."""
    flat = directions.flatten(1)
    # A confident model's gradients are so small that their squares underflow, so scale by the largest first.
    flat = flat / flat.abs().amax(dim=1, keepdim=True).clamp_min(torch.finfo(flat.dtype).tiny)
    return functional.normalize(flat).view(directions.shape)


def gaussian_noise(classify: Classify, values: Tensor) -> Tensor:
    return torch.randn_like(values)


@torch.enable_grad()
def fast_gradient_noise(classify: Classify, values: Tensor) -> Tensor:
    """The direction in which the predicted class loses probability fastest."""
    values = values.detach().requires_grad_()
    logits = classify(values)
    return torch.autograd.grad(functional.cross_entropy(logits, logits.argmax(dim=1), reduction="sum"), values)[0]


@torch.enable_grad()
def virtual_adversarial_noise(classify: Classify, values: Tensor, start: Tensor | None = None) -> Tensor:
    """One power iteration towards the direction that changes the prediction most (Miyato et al. 2018)."""
    values = values.detach()
    with torch.no_grad():
        clean = classify(values)
    probe = (0.01 * unit(torch.randn_like(values) if start is None else start)).requires_grad_()
    # With the clean side fixed, the cross-entropy has the KL divergence's gradient.
    return torch.autograd.grad(smooth_discrepancy(clean, classify(values + probe)).sum(), probe)[0]


NOISES: dict[str, Noise] = {"g": gaussian_noise, "f": fast_gradient_noise, "v": virtual_adversarial_noise}


def pushed_discrepancy(classify: Classify, values: Tensor, noise: Noise, epsilon: float) -> Tensor:
    """LSD for each image, under a push of length `epsilon`."""
    push = epsilon * unit(noise(classify, values))
    return smooth_discrepancy(classify(values), classify(values + push))


class Srda(Method):
    """G alone minimises the target's LSD: as a phase of its own, or beside the source loss in one backward pass."""

    def __init__(self, setup: Setup, noise: Noise) -> None:
        super().__init__(setup)
        self.noise = noise

    def loss(self, step: Step) -> Tensor | float:
        return 0.0 if self.recipe.two_phase else self._discrepancy(step)

    def phases(self, step: Step) -> Iterator[Phase]:
        if self.recipe.two_phase:
            yield Phase(self._discrepancy(step), step.model.extractor_parameters())

    def _discrepancy(self, step: Step) -> Tensor:
        classifier = step.model.classifier
        fixed = {name: weight.detach() for name, weight in classifier.named_parameters()}

        def classify(features: Tensor) -> Tensor:
            logits: Tensor = functional_call(classifier, fixed, features)
            return logits

        return pushed_discrepancy(classify, step.target.features, self.noise, self.recipe.epsilon).mean()
