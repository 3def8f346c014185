"""What a model remembers of its source: statistics of each class's embeddings, and nothing of any one image."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class ClassStatistics:
    means: Floats
    covariance: Floats

    @classmethod
    def of(cls, embeddings: Floats, labels: Indices) -> "ClassStatistics":
        means = np.stack([embeddings[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
        residuals = embeddings - means[labels]
        return cls(means, residuals.T @ residuals / len(labels))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({f.name: np.array(getattr(self, f.name), np.float32) for f in fields(self)})

    @classmethod
    def from_bytes(cls, data: bytes) -> "ClassStatistics":
        try:
            return cls(**safetensors.numpy.load(data))
        except safetensors.SafetensorError as error:
            raise ValueError(f"class statistics cannot be read: {error}") from error
