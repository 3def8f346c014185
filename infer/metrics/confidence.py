"""How far a model's confidence can be relied on, from each image's confidence and whether its label was right."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uda.infer.metrics.binomial import wilson_interval

PRECISIONS = (0.9, 0.95, 0.99)
_BINS = 10
_STEPS = 10**6  # a threshold has at most six decimals, which every file of predictions holds


@dataclass(frozen=True)
class Coverage:
    """The most images that a threshold on confidence can keep while at least `precision` of them are right."""

    precision: float
    min_confidence: float | None
    """None if no threshold reaches that precision."""
    share: float
    kept: int
    precision_low: float | None
    """The low end of a 95% Wilson interval for the kept images. With few of them it is far under `precision`."""


def calibration_error(confidence: NDArray[np.float64], right: NDArray[np.bool_]) -> float:
    """The gap between mean confidence and accuracy in ten bins of equal count, averaged."""
    values, group, counts = np.unique(confidence, return_inverse=True, return_counts=True)
    # Images that tie share their accuracy, so that their order cannot decide which bin gets the mistakes.
    gaps = np.repeat(values - np.bincount(group, right) / counts, counts)
    return float(np.mean([abs(part.mean()) for part in np.array_split(gaps, min(_BINS, len(gaps)))]))


def coverage(confidence: NDArray[np.float64], right: NDArray[np.bool_]) -> list[Coverage]:
    levels, group, counts = np.unique(np.floor(confidence * _STEPS), return_inverse=True, return_counts=True)
    kept, kept_right = (np.cumsum(part[::-1])[::-1] for part in (counts, np.bincount(group, right)))

    def at(precision: float) -> Coverage:
        if not len(enough := np.flatnonzero(kept_right / kept >= precision)):
            return Coverage(precision, None, 0.0, 0, None)
        place = enough[0]
        threshold = _round_between(levels[place - 1] if place else -1, levels[place])
        count, low = int(kept[place]), wilson_interval(int(kept_right[place]), int(kept[place]))[0]
        return Coverage(precision, threshold, count / len(right), count, low)

    return [at(precision) for precision in PRECISIONS]


def _round_between(dropped: float, kept: float) -> float:
    """A threshold that parts two levels, with two decimals or as many more as it takes."""
    rounded = (kept // unit * unit for unit in (10_000, 1000, 100, 10, 1))
    return float(next(level for level in rounded if level > dropped) / _STEPS)
