"""Whether a set of images shows the source's classes at all. Noise can be grouped and labelled as neatly as photos."""

import math
from statistics import NormalDist

import numpy as np

from uda.infer.label_free.pseudo_labels import Reference
from uda.infer.label_free.statistics import ClassStatistics


def relatedness(source: ClassStatistics, found: Reference, plain: float, centred: float) -> float:
    """From 0 to 1, given the images' mean cosine to their reference classes, before and after centring them.

    Centring removes the shift, so `centred` shows whether the images differ from each other as the classes do.
    Images of a single class do not differ so, and have to be close to that class as they are.
    """
    means = (source.means - source.means.mean(axis=0)) @ found.white
    scatter = found.white.T @ source.covariance @ found.white
    between, within = float(np.square(means).sum(axis=1).mean()), max(float(np.trace(scatter)), 1e-12)
    own = math.sqrt(between / (between + within))  # a source image's cosine to its own class
    # What the best of the classes would get from variation that has nothing to do with class.
    along = float(((found.directions @ scatter) * found.directions).sum(axis=1).mean())
    chance = min(_best_of(len(means)) * math.sqrt(max(0.0, along) / within), 0.8 * own)

    def ramp(cosine: float, start: float, end: float) -> float:
        return float(np.interp((cosine - chance) / max(own - chance, 1e-6), (start, end), (0, 1)))

    if source.specialised:  # such a backbone maps any image to somewhere near a class
        return max(ramp(centred, 0.25, 0.4), ramp(plain, 0.7, 0.85))
    # More classes offer a better match by luck, and so do fewer images.
    signal = centred / _best_of(len(means)) - 1 / math.sqrt(len(found.white) * len(found.points))
    return max(float(np.interp(signal, (0.028, 0.046), (0, 1))), ramp(plain, 0.3, 0.5))


def _best_of(count: int) -> float:
    """The expected largest of `count` standard normal values, by Blom's approximation."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))
