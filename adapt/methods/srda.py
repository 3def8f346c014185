"""SRDA: make predictions on the target smooth under a small push (Cai et al. 2019)."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from uda.adapt.methods.base import Method, Phase, Setup, Step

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


def pushed_discrepancy(
    classify: Classify, values: Tensor, noise: Noise, epsilon: float, *, by_sign: bool = False
) -> Tensor:
    """LSD for each image, under a push of length `epsilon`, or with `by_sign` one of `epsilon` in every coordinate."""
    direction = noise(classify, values)
    push = epsilon * (direction.sign() if by_sign else unit(direction))
    return smooth_discrepancy(classify(values), classify(values + push))


def class_imbalance(logits: Tensor) -> Tensor:
    """-mean over classes of log(mean over images of p), for (batch, classes) logits. Least at an even mix."""
    return math.log(len(logits)) - logits.log_softmax(dim=1).logsumexp(dim=0).mean()


class Srda(Method):
    """G alone minimises the target's LSD: as a phase of its own, or beside the source loss in one backward pass.

    The push is added to g or, with `on_inputs`, to what the first trained layer takes: the image, when all train.
    """

    needs_extractor = True

    def __init__(self, setup: Setup, noise: Noise, *, on_inputs: bool = False) -> None:
        super().__init__(setup)
        self.noise, self.on_inputs = noise, on_inputs

    def loss(self, step: Step) -> Tensor | float:
        loss = 0.0 if self.recipe.two_phase else self._discrepancy(step)
        if self.recipe.class_balance:
            return loss + self.recipe.class_balance * class_imbalance(step.target.logits)
        return loss

    def phases(self, step: Step) -> Iterator[Phase]:
        if self.recipe.two_phase:
            yield Phase(self._discrepancy(step), step.model.extractor_parameters())

    def _discrepancy(self, step: Step) -> Tensor:
        classifier, recipe = step.model.classifier, self.recipe
        fixed = {name: weight.detach() for name, weight in classifier.named_parameters()}

        def classify(values: Tensor) -> Tensor:
            logits: Tensor = functional_call(
                classifier, fixed, step.model.extract(values) if self.on_inputs else values
            )
            return logits

        values = step.target_inputs if self.on_inputs else step.target.features
        return pushed_discrepancy(classify, values, self.noise, recipe.epsilon, by_sign=recipe.sign_push).mean()
