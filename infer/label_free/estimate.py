"""Judging any model's predictions without labels: estimated accuracy, collapse, and whether a change helped."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from uda.infer.label_free import tuned
from uda.infer.label_free.doubt import doubt, doubt_without_statistics
from uda.infer.label_free.layout import Layout
from uda.infer.label_free.pseudo_labels import Weighed
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, softmax

VAGUE = 0.3
"""The width of an interval beyond which no single figure is shown."""
_Z90 = 1.645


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
    """Holds, for each image, a chance for each class, and one doubt about them all.

    They owe nothing to the model being judged but its embeddings. A model that kept no `statistics` of its source is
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
            source, self._known = statistics, np.arange(len(statistics.means))
        else:
            assert probabilities is not None
            self._known, groups = np.unique(probabilities.argmax(axis=1), return_inverse=True)
            source = ClassStatistics.of(embeddings, groups, specialised=True)
        self._classes = len(self._known) if probabilities is None else probabilities.shape[1]
        layout = Layout.of(source, embeddings)
        found = Weighed(layout, None if class_mix is None else class_mix[self._known])
        own = found.pseudo_labels(source)
        self._labels, self._scenes = self._known[own.probabilities.argmax(axis=1)], len(layout.values)

        goals = own.probabilities
        if probabilities is not None:
            # Where the readings are unsure, or there may be no shift at all, the model's own answer loses least.
            caution = tuned.CAUTION * layout.accident * np.log(probabilities[:, self._known] + 1e-9)
            goals = softmax(np.log(goals + 1e-9) + caution)
        readings = {name: self._widened(one) for name, one in own.readings.items()}
        self.pseudo_labels = replace(own, probabilities=self._widened(goals), readings=readings)

        if statistics:
            self._doubt = doubt(source, found)
        else:
            self._doubt = doubt_without_statistics(layout.values, groups[np.unique(layout.scene, return_index=True)[1]])
        self.related = self._doubt < 1
        """Whether the images seem to show the source's classes at all."""
        # With no statistics the doubt is not a finding about these images, so it only widens the interval.
        self._anchored = bool(statistics)
        guesses = self._doubt**tuned.GUESSWORK if self._anchored else 1.0 - self.related
        self._chances = self._widened((1 - guesses) * own.probabilities + guesses / self._classes)
        if source.vouched:
            low, value = source.vouched
            self._chances *= min(1.0, value / float(self.chances(self._labels).mean()))
            self._doubt = max(self._doubt, 1 - low / max(value, 1e-6))

        self.rival_mixes: dict[str, Floats] = {}
        """The class shares of the readings that it is torn between, where a stated mix would settle that."""
        if self.related and class_mix is None:
            mixes = _rivals(found, 0.0 if source.specialised else self._doubt - tuned.UNSEEN)
            self.rival_mixes = {name: self._widened(mix) for name, mix in mixes.items()}

    def chances(self, predictions: Indices) -> Floats:
        """That each prediction is right."""
        return self._chances[np.arange(len(predictions)), predictions]

    def estimate(self, predictions: Indices) -> Estimate:
        value = min(1.0, float(self.chances(predictions).mean()))
        sampling = _Z90 * math.sqrt(value * (1 - value) / self._scenes) + 1 / self._scenes
        # Where the labels are wrong, the model may be right, and if they are no better than guesses, some still hit.
        lucky = self.related * min(value, tuned.LUCK / self._classes) * (self._doubt - tuned.UNSEEN)
        low, high = value * (1 - self._doubt) + lucky - sampling, value + self.related * self._errors + sampling
        return Estimate(value, max(0.0, low), min(1.0, high))

    def collapsed(self, predictions: Indices) -> bool:
        """Whether the predictions use about half as many classes as the images appear to hold, or fewer."""
        used = classes_in_use(predictions)
        # A backbone that has collapsed takes the labels with it, and leaves the images looking unrelated.
        return used < tuned.COLLAPSED * classes_in_use(self._labels) if self.related else used < tuned.ONE_CLASS

    def compare(self, before: Indices, after: Indices) -> Gain:
        value, changed = float((self.chances(after) - self.chances(before)).mean()), float((before != after).mean())
        margin, sampling = tuned.MARGIN * (self._errors - tuned.UNSEEN), math.sqrt(changed / self._scenes)
        # `better` is a promise, so it must also survive the doubtful changes having gone the wrong way. With no
        # statistics nothing would, but a model that put clear groups of images into one class was plainly lost.
        lost = not self._anchored and classes_in_use(before) < tuned.ONE_CLASS
        risk = 0 if lost else 2 * (self._doubt - tuned.UNSEEN) * changed
        low, high = max(-changed, value - margin - sampling - risk), min(changed, value + margin + sampling)
        if changed < tuned.NEGLIGIBLE:
            return Gain("negligible", value, low, high, changed)
        # Harm need only be likely, since keeping the earlier model costs little.
        return Gain("better" if low > 0 else "harmful" if value < -margin else "unclear", value, low, high, changed)

    @property
    def _errors(self) -> float:
        """The share of its own labels that may be wrong."""
        return 1 - float(self.chances(self._labels).mean()) * (1 - self._doubt)

    def _widened(self, values: Floats) -> Floats:
        """With a column for each of the model's classes, which may be more than the statistics know."""
        wide = np.zeros((*values.shape[:-1], self._classes), np.float32)
        wide[..., self._known] = values
        return wide


def _rivals(found: Weighed, doubt: float) -> dict[str, Floats]:
    """The best reading's mix, and each other that is likely enough, and different enough, to matter."""
    mixes: dict[str, Floats] = {}
    for place in np.argsort(-found.weights):
        weight, (name, probabilities, _) = found.weights[place], found.readings[place]
        mix = found.layout.mix(probabilities)
        if all((weight + doubt) * np.abs(mix - other).sum() / 2 > tuned.NEGLIGIBLE for other in mixes.values()):
            mixes[name] = mix
    return mixes if len(mixes) > 1 else {}


def classes_in_use(labels: Indices) -> float:
    """The number of equally common classes that would have the same entropy."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return math.exp(-float(shares @ np.log(shares)))
