"""Whether a set of images shows the source's classes at all. Noise can be grouped and labelled as neatly as photos."""

import numpy as np

from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, unit

_UNRELATED = 0.012
_BEYOND_CHANCE = 0.25


def relatedness(source: ClassStatistics, values: Floats) -> float:
    """Under 1 for unrelated images, from their unit-length embeddings.

    A hard target may lie far from the source, or hardly vary as its classes do. Unrelated images do both.
    """
    nearness = (values @ unit(source.means).T).max(axis=1).mean() / np.linalg.norm(source.means, axis=1).mean()
    varied, classes = unit(values - values.mean(axis=0)), source.means - source.means.mean(axis=0)
    # The cosine between the images' scatter and the class means'. An image's likeness to itself says nothing.
    size = np.sqrt(max(0, np.square(varied.T @ varied).sum() - len(varied))) * np.linalg.norm(classes @ classes.T)
    return float(nearness * np.square(varied @ classes.T).sum() / max(size, 1e-12)) / _UNRELATED


def consistency(neighbours: Neighbours, labels: Indices) -> float:
    """Its stand-in for a model with no statistics: how often neighbours share a label, beyond chance."""
    shared = (labels[neighbours.index] == labels[:, None]).mean()
    by_chance = np.square(np.bincount(labels) / len(labels)).sum()
    return max(0.0, float(shared - by_chance)) / max(float(1 - by_chance), 1e-6) / _BEYOND_CHANCE
