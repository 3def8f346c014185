"""Judging any model's predictions without labels: estimated accuracy, collapse, and whether a change helped."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from uda.infer.label_free.layout import Layout
from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.pseudo_labels import signal, weighed
from uda.infer.label_free.relatedness import consistency, relatedness
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, unit

VAGUE = 0.3
"""The width of an interval beyond which no single figure is shown."""
_Z90 = 1.645
_WEAK_SIGNAL = 0.11
_UNSEEN = 0.1
_TRAINED = 0.5
_NEGLIGIBLE = 0.03


@dataclass(frozen=True)
class Estimate:
    """Accuracy from 0 to 1, with a 90% interval."""

    value: float
    low: float
    high: float

    @property
    def vague(self) -> bool:
        return self.high - self.low > VAGUE

    def __str__(self) -> str:
        span = f"{self.low:.0%} to {self.high:.0%}"
        return f"{span}, cannot be told without labels" if self.vague else f"{self.value:.0%} ({span})"


@dataclass(frozen=True)
class Gain:
    """The change in accuracy from one model to another, from -1 to 1, with the range that it may have."""

    kind: Literal["better", "harmful", "negligible", "unclear"]
    value: float
    low: float
    high: float
    changed: float
    """The share of the predictions that differ."""


class Judge:
    """Holds, for each image, a chance for each class, and a doubt about them all.

    They owe nothing to the model being judged but its embeddings. A model that kept no statistics of its source is
    the exception: the groups that its own `probabilities` make stand in for the source's classes.
    """

    def __init__(
        self,
        statistics: ClassStatistics | None,
        embeddings: Floats,
        probabilities: Floats | None = None,
        class_mix: Floats | None = None,
    ) -> None:
        if statistics:
            source, used = statistics, np.arange(len(statistics.means))
        else:
            assert probabilities is not None
            used, groups = np.unique(probabilities.argmax(axis=1), return_inverse=True)
            source = ClassStatistics.of(embeddings, groups, specialised=True)
        layout, classes = Layout.of(source, embeddings), len(used) if probabilities is None else probabilities.shape[1]
        found, weights = weighed(source, layout, None if class_mix is None else class_mix[used])

        def widened(values: Floats) -> Floats:
            wide = np.zeros((len(values), classes), np.float32)
            wide[:, used] = values
            return wide

        readings = {name: widened(one) for name, one in found.readings.items()}
        self.pseudo_labels = replace(found, probabilities=widened(found.probabilities), readings=readings)
        self._labels = self.pseudo_labels.probabilities.argmax(axis=1)
        self._scenes = len(layout.values)
        if statistics:
            kinship = relatedness(source, layout.values)
        else:
            kinship = consistency(Neighbours.of(unit(embeddings), 3), groups)
        self.related = kinship >= 1
        """Whether the images seem to show the source's classes at all."""
        trust = float(np.clip(kinship - 1, 0, 1))
        doubt = _UNSEEN + (1 - _UNSEEN) / (1 + (signal(layout, found.probabilities) / _WEAK_SIGNAL) ** 4)
        self._doubt = 1 - trust * (1 - (max(doubt, _TRAINED) if source.specialised else doubt))
        self._chances = widened(trust * found.probabilities + (1 - trust) / max(len(used), 2))
        self.rival_mixes: dict[str, Floats] = {}
        """The class shares of the readings that it is torn between, where a stated mix would settle that."""
        apart = {name: (one.argmax(axis=1) != self._labels).mean() for name, one in readings.items()}
        rivals = [name for name, weight in zip(readings, weights, strict=True) if weight > 0.02 or self._doubt > 0.3]
        if self.related and class_mix is None and max(apart[name] for name in rivals) > 0.15:
            self.rival_mixes = {name: _shares(readings[name].argmax(axis=1), classes) for name in rivals}

    def chances(self, predictions: Indices) -> Floats:
        """That each prediction is right."""
        return self._chances[np.arange(len(predictions)), predictions]

    def estimate(self, predictions: Indices) -> Estimate:
        value = min(1.0, float(self.chances(predictions).mean()))
        sampling = _Z90 * math.sqrt(value * (1 - value) / self._scenes) + 1 / self._scenes
        low, high = value * (1 - self._doubt) - sampling, value + (1 - value) * (0.5 if self.related else 0) + sampling
        return Estimate(value, max(0.0, low), min(1.0, high))

    def collapsed(self, predictions: Indices) -> bool:
        """Whether the predictions use about half as many classes as the images appear to hold, or fewer."""
        used = _classes_in_use(predictions)
        # A backbone that has collapsed takes the pseudo-labels with it, and leaves the images looking unrelated.
        return used < _classes_in_use(self._labels) / 2 or (used < 1.2 and not self.related)

    def compare(self, before: Indices, after: Indices) -> Gain:
        value, changed = float((self.chances(after) - self.chances(before)).mean()), float((before != after).mean())
        margin = 0.25 * (1 - self.estimate(self._labels).low)
        low, high = max(-changed, value - margin), min(changed, value + margin)
        if changed < _NEGLIGIBLE:
            return Gain("negligible", value, low, high, changed)
        return Gain("better" if low > 0 else "harmful" if high < 0 else "unclear", value, low, high, changed)


def _shares(labels: Indices, classes: int) -> Floats:
    return np.bincount(labels, minlength=classes) / len(labels)


def _classes_in_use(labels: Indices) -> float:
    """The number of equally common classes that would have the same entropy."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return math.exp(-float(shares @ np.log(shares)))
