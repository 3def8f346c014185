"""Estimating accuracy without labels."""

from dataclasses import dataclass

import numpy as np

from .statistics import ClassStatistics, Floats, Indices

MOST_IMAGES = 3000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


class Judge:
    def __init__(self, statistics: ClassStatistics, embeddings: Floats) -> None:
        centred = statistics.means - statistics.means.mean(axis=0)
        self.labels = ((embeddings - embeddings.mean(axis=0)) @ centred.T).argmax(axis=1)

    def collapsed(self, predictions: Indices) -> bool:
        return bool(np.bincount(predictions).max() > 0.9 * len(predictions) > 2 * np.bincount(self.labels).max())

    def estimate(self, predictions: Indices) -> Estimate:
        value = float((predictions == self.labels).mean())
        return Estimate(value, max(0.0, value - 0.1), min(1.0, value + 0.1))
