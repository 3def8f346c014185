"""Gradient reversal, which lets one backward pass train two adversaries."""

import math

from torch import Tensor


def reverse_gradient(values: Tensor, weight: float) -> Tensor:
    """The same values, with their gradient multiplied by -`weight` (Ganin and Lempitsky 2015)."""
    return values.detach() - weight * (values - values.detach())


def reversal_weight(progress: float) -> float:
    """Rises from 0 to nearly 1. It equals 2 / (1 + exp(-10 progress)) - 1, the usual schedule."""
    return math.tanh(5 * progress)
