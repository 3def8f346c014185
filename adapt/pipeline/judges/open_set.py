"""The judge of a run with `--unknown`: the usual one for the images that have a class, and `unknown` for the rest."""

from dataclasses import replace

import numpy as np

from uda.infer.label_free.estimate import Estimate, Gain, Judge
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices
from uda.infer.open_set.finding import find_unknown
from uda.infer.outputs import ArrayOutputs


class OpenSetJudge:
    related = True  # what is not related is unknown

    def __init__(self, statistics: ClassStatistics | None, outputs: ArrayOutputs, class_mix: Floats | None) -> None:
        embeddings, probabilities = outputs.embedding, outputs.probabilities
        self._foreign, self._unknown = find_unknown(statistics, embeddings, probabilities), probabilities.shape[1] - 1
        self._known = self._foreign <= max(0.5, self._foreign.min())  # the inner judge needs an image
        self._share = float(self._known.mean())
        self._inner = Judge(statistics, embeddings[self._known], probabilities[self._known], class_mix)
        goals = probabilities.copy()
        goals[self._known] = self._inner.pseudo_labels.probabilities
        goals *= 1 - self._foreign[:, None]
        goals[:, -1] += self._foreign
        # Only these labels can teach the last class, so they have full weight.
        self.pseudo_labels = replace(self._inner.pseudo_labels, probabilities=goals, weight=1.0, readings={})
        self.rival_mixes = self._inner.rival_mixes

    def chances(self, predictions: Indices) -> Floats:
        chances = np.zeros_like(self._foreign)
        chances[self._known] = self._inner.chances(predictions[self._known])
        return np.where(predictions == self._unknown, self._foreign, chances * (1 - self._foreign))

    def estimate(self, predictions: Indices) -> Estimate:
        """Nothing checks the images that were set aside, so all of them may be right, or only half."""
        inner, value = self._inner.estimate(predictions[self._known]), float(self.chances(predictions).mean())
        low = self._share * inner.low + float((self.chances(predictions) * ~self._known).mean()) / 2
        return Estimate(value, min(low, value), max(self._share * inner.high + 1 - self._share, value))

    def collapsed(self, predictions: Indices) -> bool:
        return self._inner.related and self._inner.collapsed(predictions[self._known])

    def compare(self, before: Indices, after: Indices) -> Gain:
        """Only the adapted model can answer `unknown`, so a loss on the other images must outweigh that."""
        inner = self._inner.compare(before[self._known], after[self._known])
        value = float((self.chances(after) - self.chances(before)).mean())
        outweighed = inner.kind in ("harmful", "negligible") and value > max(inner.value, 0) and self._share < 0.97
        return replace(inner, kind="unclear" if outweighed else inner.kind, value=value)
