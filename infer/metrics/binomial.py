"""Statistics of counts.

`scipy.stats` has both, but is not imported: that takes longer than evaluating 800 images that a run has answers for.
"""

import math

Z95 = 1.959964


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """At 95%."""
    centre = (right + Z95**2 / 2) / (count + Z95**2)
    margin = Z95 * math.sqrt(right * (count - right) / count + Z95**2 / 4) / (count + Z95**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def mcnemar(fixed: int, broken: int) -> float:
    """The exact test: the chance that fair coins split at least this unevenly."""
    from scipy.special import bdtr  # here, so that `predict` does not wait for it

    return min(1.0, 2 * float(bdtr(min(fixed, broken), fixed + broken, 0.5)))
