"""What a model remembers of its source: statistics of each class's embeddings, and nothing of any one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from uda.infer.label_free import tuned

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]


def unit(values: Floats) -> Floats:
    """Each row at length 1. A row of zeros stays as it is."""
    lengths: Floats = np.linalg.norm(values, axis=-1, keepdims=True)
    return values / np.maximum(lengths, 1e-12)


def softmax(logits: Floats) -> Floats:
    # The floor keeps denormal numbers, which are slow, out of the sums that follow.
    powers: Floats = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -40))
    return powers / np.sum(powers, axis=1, keepdims=True)


def class_sums(values: Floats, labels: Indices, classes: int) -> Floats:
    sums = np.zeros((classes, values.shape[1]), values.dtype)
    np.add.at(sums, labels, values)
    return sums


def whitening(scatter: Floats) -> Floats:
    """A matrix that, applied on the right, damps the directions in which `scatter` is large."""
    from scipy import linalg

    width = len(scatter)
    shrunk = (1 - tuned.SHRINKAGE) * width * scatter / max(float(np.trace(scatter)), 1e-12)
    white: Floats = linalg.inv(linalg.cholesky(shrunk + tuned.SHRINKAGE * np.eye(width, dtype=np.float32)))
    return white


@dataclass(frozen=True)
class ClassStatistics:
    """Of unit-length embeddings: the (classes, width) means, and the (width, width) covariance within a class."""

    means: Floats
    covariance: Floats
    specialised: bool = False
    """Whether the backbone was trained on these classes."""
    vouched: tuple[float, float] | None = None
    """The low end and the value of the accuracy that was estimated for labels which these statistics, or the backbone,
    learnt on a target. Those labels look tidy from then on, right or wrong, so no later estimate may be higher."""

    @classmethod
    def of(cls, embeddings: Floats, labels: Indices, *, specialised: bool = False) -> "ClassStatistics":
        values, counts = unit(embeddings), np.bincount(labels).astype(np.float32)
        means = class_sums(values, labels, len(counts)) / counts[:, None]
        residuals = values - means[labels]
        return cls(means, residuals.T @ residuals / len(labels), specialised)

    def templates(self) -> Floats:
        """A row for each class. A centred embedding belongs to the class whose row gives the largest product."""
        white = whitening(self.covariance)
        return unit((self.means - self.means.mean(axis=0)) @ white) @ white.T

    def to_bytes(self) -> bytes:
        # The covariance is symmetric, and at a width of 2,048 its other half would be 8 MB.
        triangle = self.covariance[np.triu_indices(len(self.covariance))]
        means, specialised = np.ascontiguousarray(self.means), np.array([self.specialised])
        vouched = {"vouched": np.array(self.vouched)} if self.vouched else {}
        return safetensors.numpy.save({"means": means, "covariance": triangle, "specialised": specialised} | vouched)

    @classmethod
    def from_bytes(cls, data: bytes) -> "ClassStatistics":
        try:
            stored = safetensors.numpy.load(data)
        except safetensors.SafetensorError as error:
            raise ValueError(f"class statistics cannot be read: {error}") from error
        _, width = stored["means"].shape
        rows, columns = np.triu_indices(width)
        covariance = np.zeros((width, width), np.float32)
        covariance[rows, columns] = covariance[columns, rows] = stored["covariance"]
        vouched = tuple(stored["vouched"].tolist()) if "vouched" in stored else None
        return cls(stored["means"], covariance, bool(stored["specialised"].all()), vouched)
