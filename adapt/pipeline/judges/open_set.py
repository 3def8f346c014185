"""The judge of a run with `--unknown`: the usual one for the images that have a class, and `unknown` for the rest."""

from dataclasses import replace

import numpy as np

from uda.infer.label_free.estimate import Estimate, Gain, Judge
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices
from uda.infer.open_set.finding import find_unknown
from uda.infer.outputs import ArrayOutputs

_ABSENT = 0.25  # a class that seems absent keeps some say, since a rare one looks the same


class OpenSetJudge:
    def __init__(self, statistics: ClassStatistics | None, outputs: ArrayOutputs, class_mix: Floats | None) -> None:
        embeddings, probabilities = outputs.embedding, outputs.probabilities
        found = find_unknown(statistics, embeddings, probabilities)
        self._unknown, self._foreign = probabilities.shape[1] - 1, found.goals * found.trust
        self._known = known = found.goals <= max(0.5, found.goals.min())  # the inner judge needs an image
        self._inner = inner = Judge(statistics, embeddings[known], probabilities[known], class_mix)
        self._trust = float(np.average(found.trust, weights=found.goals + 1e-9))
        self.related = inner.related or (self._trust > 0.5 and not known.all())
        self.rival_mixes = inner.rival_mixes

        goals = probabilities.copy()
        if inner.related:
            goals[known] = inner.pseudo_labels.probabilities
            goals[:, : len(found.presence)] *= _ABSENT + found.presence
        goals *= (1 - found.goals[:, None]) / goals.sum(axis=1, keepdims=True)
        goals[:, -1] += found.goals
        # Only these labels can teach the last class, so they have full weight.
        self.pseudo_labels = replace(inner.pseudo_labels, probabilities=goals, weight=1.0, readings={})

    def chances(self, predictions: Indices) -> Floats:
        """An image that was set aside by mistake is taken to be as hard as the others."""
        inner = self._inner.chances(predictions[self._known])
        named = np.full(len(predictions), inner.mean())
        named[self._known] = inner
        return np.where(predictions == self._unknown, self._foreign, named * (1 - self._foreign))

    def estimate(self, predictions: Indices) -> Estimate:
        inner, value = self._inner.estimate(predictions[self._known]), float(self.chances(predictions).mean())
        kept, called = float(self._known.mean()), float(((predictions == self._unknown) & ~self._known).mean())
        # The split's error may be twice the usual, and a poor split may have left a whole kind among the known.
        low = kept * inner.low * (2 + self._trust) / 3 + called * self._least_trust
        high = kept * inner.high + called + (1 - kept - called) * (1 - self._least_trust)
        return Estimate(value, min(low, value), max(high, value))

    def collapsed(self, predictions: Indices) -> bool:
        return self._inner.related and self._inner.collapsed(predictions[self._known])

    def compare(self, before: Indices, after: Indices) -> Gain:
        """Calling an image unknown is a gain if it is one. If not, it loses at most a right answer."""
        inner, kept = self._inner.compare(before[self._known], after[self._known]), float(self._known.mean())
        called = float((~self._known * ((after == self._unknown).astype(int) - (before == self._unknown))).mean())
        least, most = sorted((called * (2 * self._least_trust - 1), called))
        low, high = kept * inner.low + least, kept * inner.high + most
        value = float(np.clip((self.chances(after) - self.chances(before)).mean(), low, high))
        gain = Gain(inner.kind, value, low, high, float((before != after).mean()))
        if abs(called) < 0.02:
            return gain
        return replace(gain, kind="better" if low > 0 else "harmful" if high < 0 else "unclear")

    @property
    def _least_trust(self) -> float:
        return max(0.0, 2 * self._trust - 1)
