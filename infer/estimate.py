"""Judging any model's predictions without labels: estimated accuracy, collapse, and whether a change helped."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .reference import Reference, reference, softmax
from .statistics import ClassStatistics, Floats, Indices, class_sums, unit

Verdict = Literal["improved", "unchanged", "unclear"]

_Z90 = 1.645
_MODEL_ERROR = 0.27  # the estimate's own error at 90%, in units of sqrt(value * (1 - value))
_RELATED_FROM, _RELATED_TO = 0.04, 0.08


@dataclass(frozen=True)
class Estimate:
    """Accuracy from 0 to 1, with a 90% interval."""

    value: float
    low: float
    high: float


class Judge:
    """Holds, for each image, a chance for each class that owes nothing to the model being judged but its embeddings."""

    def __init__(self, source: ClassStatistics, embeddings: Floats) -> None:
        self.reference = found = reference(source, embeddings)
        self._labels: Indices = found.probabilities.argmax(axis=1)
        self._rows = np.arange(len(self._labels))
        centred = unit(found.points - found.points.mean(axis=0))
        cosines = centred @ found.directions.T
        self.relatedness = float(
            np.interp(cosines[self._rows, self._labels].mean(), (_RELATED_FROM, _RELATED_TO), (0, 1))
        )
        evidence = 12 * (unit(found.points) @ found.directions.T + cosines) / 2 + 3 * found.probabilities
        self._chances = _tempered(evidence, self._labels, self.relatedness * _coherence(found, centred, self._labels))

    def estimate(self, predictions: Indices) -> Estimate:
        count, value = len(predictions), float(self._chances[self._rows, predictions].mean())
        spread = math.sqrt(max(0.0, value * (1 - value)))
        margin = spread * math.hypot(_MODEL_ERROR, _Z90 / math.sqrt(count)) + 1 / count
        return Estimate(value, max(0.0, value - margin), min(1.0, value + margin))

    def collapsed(self, predictions: Indices) -> bool:
        """Whether the predictions use under half as many classes as the images appear to hold."""
        return 2 * _classes_in_use(predictions) <= _classes_in_use(self._labels) * 1.1

    def gain(self, before: Indices, after: Indices) -> float:
        return float((self._chances[self._rows, after] - self._chances[self._rows, before]).mean())

    def verdict(self, before: Indices, after: Indices) -> Verdict:
        """`improved` needs a gain of a point that is also two standard errors, as in McNemar's test."""
        changed = float((before != after).mean())
        if self.relatedness < 0.5:
            return "unclear"
        if self.gain(before, after) > max(0.01, 2 * math.sqrt(changed / len(before))):
            return "improved"
        return "unchanged" if changed < 0.03 else "unclear"


def _coherence(found: Reference, centred: Floats, labels: Indices) -> float:
    """How often labels follow the images' own grouping, seen from close by and from afar. Both must hold."""
    rows, counts = np.arange(len(labels)), np.bincount(labels)[labels]
    index = found.neighbours.index[:, :3]
    asked = np.arange(index.shape[1]) < np.maximum(counts - 1, 1)[:, None]  # a class of two has one neighbour to give
    near = ((labels[index] == labels[:, None]) & asked).sum(axis=1) / asked.sum(axis=1)

    sums = class_sums(centred, labels, len(found.directions))
    cosines = centred @ unit(sums).T
    cosines[rows, labels] = (centred * unit(sums[labels] - centred)).sum(axis=1)  # its own centroid, without it
    return float(near.mean() * (cosines.argmax(axis=1) == labels).mean())


def _tempered(evidence: Floats, labels: Indices, reliability: float) -> Floats:
    """The softmax of `evidence`, at the temperature at which `labels` are right as often as `reliability` says."""
    low, high = -8.0, 6.0
    for _ in range(20):
        middle = (low + high) / 2
        chances = softmax(math.exp(middle) * evidence)
        low, high = (middle, high) if chances[np.arange(len(labels)), labels].mean() < reliability else (low, middle)
    return chances


def _classes_in_use(labels: Indices) -> float:
    """The number of equally common classes that would have the same entropy."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return math.exp(-float(shares @ np.log(shares)))
