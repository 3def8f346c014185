"""What a model gives for images, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from uda.infer.stream import Record

Values = TypeVar("Values")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Outputs(Generic[Values]):
    """Tensors or arrays, for one image or with a row for each. The names are those of an exported file's outputs."""

    probabilities: Values
    lsd: Values
    """Under Gaussian noise."""
    embedding: Values
    confidence: Values
    """The chance that the likeliest class is right."""
    lsd_fast_gradient: Values | None = None
    lsd_virtual_adversarial: Values | None = None
    """These two need gradients, so an exported file does not have them."""

    def named(self) -> dict[str, Values]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def map(self, change: Callable[[Values], Other]) -> "Outputs[Other]":
        return Outputs(**{name: change(values) for name, values in self.named().items()})


ArrayOutputs = Outputs[NDArray[Any]]
Classified = Record[ArrayOutputs]
"""An image that has been through a whole model."""
EXPORTED_OUTPUTS = ("probabilities", "lsd", "embedding", "confidence")


def from_graph(named: dict[str, NDArray[Any]]) -> ArrayOutputs:
    """In a file of format 1, the confidence is the largest probability."""
    return Outputs(**{"confidence": named["probabilities"].max(axis=1)} | named)


def rows(batch: ArrayOutputs) -> list[ArrayOutputs]:
    return [Outputs(**dict(zip(batch.named(), row, strict=True))) for row in zip(*batch.named().values(), strict=True)]


def concatenated(batches: Sequence[ArrayOutputs]) -> ArrayOutputs:
    return Outputs(**{name: np.concatenate([vars(part)[name] for part in batches]) for name in batches[0].named()})
