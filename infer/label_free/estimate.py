"""Judging any model's predictions without labels: estimated accuracy, collapse, and whether a change helped."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.pseudo_labels import Reference, reference, softmax
from uda.infer.label_free.relatedness import relatedness
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, class_sums, unit

Verdict = Literal["improved", "unchanged", "unclear"]

_Z90 = 1.645
_OWN_ERROR = 0.18  # the estimate's own error at 90%, in units of sqrt(value * (1 - value))
_OWN_ERROR_UNANCHORED = 2 * _OWN_ERROR  # for a model that kept no statistics of its source
_UNSEEN = 0.015  # errors that no grouping of the images can show, such as ambiguous ones


@dataclass(frozen=True)
class Estimate:
    """Accuracy from 0 to 1, with a 90% interval."""

    value: float
    low: float
    high: float


def with_interval(value: float, count: int, own_error: float = _OWN_ERROR) -> Estimate:
    """The interval joins the method's own error to the sampling error of `count` images."""
    spread = math.sqrt(max(0.0, value * (1 - value)))
    margin = spread * math.hypot(own_error, _Z90 / math.sqrt(count)) + 1 / count + _UNSEEN
    return Estimate(value, max(0.0, value - margin), min(1.0, value + margin))


class Judge:
    """Holds, for each image, a chance for each class that owes nothing to the model being judged but its embeddings.

    A model that kept no statistics of its source is the exception: the groups that its own `probabilities` make
    stand in for the source's classes, and its confidence for the test of whether the images show them at all.
    """

    def __init__(self, source: ClassStatistics | None, embeddings: Floats, probabilities: Floats | None = None) -> None:
        self._own_error = _OWN_ERROR if source else _OWN_ERROR_UNANCHORED
        if source:
            width, used, statistics = len(source.means), np.arange(len(source.means)), source
        else:
            assert probabilities is not None
            width, (used, groups) = probabilities.shape[1], np.unique(probabilities.argmax(axis=1), return_inverse=True)
            statistics = ClassStatistics.of(embeddings, groups)
        self.reference = found = reference(statistics, embeddings)
        labels: Indices = found.probabilities.argmax(axis=1)
        self._rows = np.arange(len(labels))
        centred = unit(found.points - found.points.mean(axis=0))
        plain_cosines, centred_cosines = unit(found.points) @ found.directions.T, centred @ found.directions.T
        if source:
            plain, across = (float(part[self._rows, labels].mean()) for part in (plain_cosines, centred_cosines))
            self.relatedness = relatedness(source, found, plain, across)
            reliability = self.relatedness * _coherence(found, centred, labels)
        else:
            assert probabilities is not None
            confidence = float(probabilities.max(axis=1).mean())
            self.relatedness = reliability = (_consistency(embeddings, groups) + confidence) / 2
        chances = _tempered(plain_cosines + centred_cosines + found.probabilities / 2, labels, reliability)
        self.labels, self._chances = np.zeros((2, len(labels), width), np.float32)
        """The reference labels, as (images, classes) probabilities."""
        # Where the chances are even, tempering can lower them no further.
        lowered = 1.0 if source else min(1.0, reliability / float(chances[self._rows, labels].mean()))
        self.labels[:, used], self._chances[:, used] = found.probabilities, lowered * chances
        self._labels: Indices = used[labels]

    @property
    def related(self) -> bool:
        """Whether the images seem to show the source's classes at all."""
        return self.relatedness >= 0.5

    def estimate(self, predictions: Indices) -> Estimate:
        return with_interval(float(self._chances[self._rows, predictions].mean()), len(predictions), self._own_error)

    def collapsed(self, predictions: Indices) -> bool:
        """Whether the predictions use about half as many classes as the images appear to hold, or fewer."""
        used = _classes_in_use(predictions)
        # A backbone that has collapsed takes the reference labels with it, and leaves the images looking unrelated.
        return used < 0.55 * _classes_in_use(self._labels) or (used < 1.2 and not self.related)

    def gain(self, before: Indices, after: Indices) -> float:
        return float((self._chances[self._rows, after] - self._chances[self._rows, before]).mean())

    def verdict(self, before: Indices, after: Indices) -> Verdict:
        if not self.related:
            return "unclear"
        if self.gain(before, after) > least_gain(self.estimate(after).value, len(after)):
            return "improved"
        return "unchanged" if (before != after).mean() < 0.03 else "unclear"


def least_gain(estimate: float, count: int) -> float:
    """The estimated gain that counts as real: a point, three images, and more the less sure the judge is itself."""
    return max(0.01, 3 / count, 4 * (1 - estimate) / math.sqrt(count))


def _coherence(found: Reference, centred: Floats, labels: Indices) -> float:
    """How often labels follow the images' own grouping, seen from close by and from afar. Both must hold."""
    rows, counts = np.arange(len(labels)), np.bincount(labels)[labels]
    index = found.neighbours.index[:, :3]
    asked = np.arange(index.shape[1]) < np.maximum(counts - 1, 1)[:, None]  # a class of two has one neighbour to give
    near = ((labels[index] == labels[:, None]) & asked).sum(axis=1) / asked.sum(axis=1)

    sums = class_sums(centred, labels, len(found.directions))
    cosines = np.where(np.bincount(labels, minlength=len(sums)) > 0, centred @ unit(sums).T, -1)
    cosines[rows, labels] = (centred * unit(sums[labels] - centred)).sum(axis=1)  # its own centroid, without it
    return float((near * (cosines.argmax(axis=1) == labels)).mean())


def _consistency(embeddings: Floats, labels: Indices) -> float:
    """How often near neighbours share a label, beyond chance: labels that are nearly all one class always do.

    The embeddings are not whitened, since whitening by these very labels would make them look consistent.
    """
    neighbours = Neighbours.of(unit(embeddings), 3)
    shared, by_chance = (
        (labels[neighbours.index] == labels[:, None]).mean(),
        np.square(np.bincount(labels) / len(labels)),
    )
    return max(0.0, float(shared - by_chance.sum())) / max(float(1 - by_chance.sum()), 1e-6)


def _tempered(evidence: Floats, labels: Indices, reliability: float) -> Floats:
    """The softmax of `evidence`, at the temperature at which `labels` are right as often as `reliability` says."""
    low, high = -6.0, 8.0
    for _ in range(20):
        middle = (low + high) / 2
        chances = softmax(math.exp(middle) * evidence)
        low, high = (middle, high) if chances[np.arange(len(labels)), labels].mean() < reliability else (low, middle)
    return chances


def _classes_in_use(labels: Indices) -> float:
    """The number of equally common classes that would have the same entropy."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return math.exp(-float(shares @ np.log(shares)))
