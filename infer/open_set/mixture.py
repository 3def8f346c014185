"""Splitting cosines into those of known images and those of unknown ones, with no threshold set beforehand."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from uda.infer.label_free.statistics import Floats

# How much the cosine varies from one kind of thing to the next. It is not fitted, or a single narrow heap of
# cosines would be cut in two as readily as two heaps.
_SPREAD = 0.135
_LIKEST = 0.45  # unknown images match a class at most this well, as a share of how well known ones do
_DOUBT = 0.05  # how far the share of unknown images is pulled towards a half, so that it never settles at none
_ROUNDS = 20


@dataclass(frozen=True)
class Mixture:
    """Two normal distributions of one fixed spread. scikit-learn's mixtures cannot be held to these limits."""

    known: float
    unknown: float
    share: float
    """Of unknown images."""

    @classmethod
    def of(cls, cosines: Floats, weights: Floats) -> "Mixture":
        chances: Floats = (cosines < np.median(cosines)).astype(np.float64)
        for _ in range(_ROUNDS):
            known, unknown = (float(np.average(cosines, weights=weights * w + 1e-9)) for w in (1 - chances, chances))
            share = (1 - _DOUBT) * float(np.average(chances, weights=weights + 1e-9)) + _DOUBT / 2
            mixture = cls(known, min(unknown, _LIKEST * known), share)
            chances = mixture.chances(cosines)
        return mixture

    @property
    def gap(self) -> float:
        return self.known - self.unknown

    def evidence(self, cosines: Floats) -> Floats:
        """The log likelihood ratio in favour of unknown."""
        return ((self.known + self.unknown) / 2 - cosines) * self.gap / _SPREAD**2

    def chances(self, cosines: Floats) -> Floats:
        """Of being unknown."""
        chances: Floats = expit(logit(self.share) + self.evidence(cosines))
        return chances
