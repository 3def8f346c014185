"""How far the pseudo-labels can be believed: the share of them that may be wrong although they look right.

Noise can be grouped and labelled as neatly as photos, so tidiness is no guide. A doubt of 1 means unrelated images.
"""

import numpy as np

from uda.infer.label_free import tuned
from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.pseudo_labels import Weighed
from uda.infer.label_free.readings import Classes
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, unit, whitening


def doubt(source: ClassStatistics, found: Weighed) -> float:
    values = found.layout.values
    if source.specialised:  # such a backbone puts any image near some class, but only familiar ones right on it
        own, fit = _fit(source, values)
        strength = fit / tuned.WEAK_FIT
        if own > tuned.NARROW and fit < tuned.UNRELATED_FIT:
            return 1.0
    else:
        strength = _signal(found) / tuned.WEAK_SIGNAL
    related = float(np.clip(_kinship(source, values) * max(found.separations) / tuned.UNRELATED - 1, 0, 1))
    return float(1 - related * (1 - tuned.UNSEEN) / (1 + max(strength, 0.1) ** -tuned.STEEPNESS))


def doubt_without_statistics(values: Floats, predictions: Indices) -> float:
    """Nothing can vouch for such a model. But if neighbours hardly share a class beyond chance, it is lost."""
    shared = (predictions[Neighbours.of(values, tuned.FEWEST_NEIGHBOURS).index] == predictions[:, None]).mean()
    by_chance = np.square(np.bincount(predictions) / len(predictions)).sum()
    return tuned.UNANCHORED if shared - by_chance > tuned.UNRELATED_FIT * (1 - by_chance) else 1.0


def _kinship(source: ClassStatistics, values: Floats) -> float:
    """A hard target may lie far from the source, or hardly vary as its classes do. Unrelated images do both."""
    nearness = (values @ unit(source.means).T).max(axis=1).mean() / np.linalg.norm(source.means, axis=1).mean()
    varied, classes = unit(values - values.mean(axis=0)), source.means - source.means.mean(axis=0)
    # The cosine between the scatter of the images and that of the class means, less each image's likeness to itself.
    size = np.sqrt(max(0, np.square(varied.T @ varied).sum() - len(varied))) * np.linalg.norm(classes @ classes.T)
    alike = np.square(varied @ classes.T).sum() / max(size, 1e-12)
    return float(nearness * (alike + len(values) ** -2))  # a handful of images shows no scatter


def _signal(found: Weighed) -> float:
    """How much of what sets the images apart points towards their classes. Where that is little, all else misleads."""
    layout, classes = found.layout, Classes(found.blend)
    places = layout.places - layout.freedom * classes.centre(classes.means(layout.places))
    directions = unit(layout.classes - layout.freedom * classes.centre(layout.classes))
    return float((places * directions[classes.labels]).sum(axis=1).mean() / layout.lengths.mean())


def _fit(source: ClassStatistics, values: Floats) -> tuple[float, float]:
    """A source image's cosine to its class, and that of these images to their nearest class as a share of it."""
    white, centre = whitening(source.covariance), source.means.mean(axis=0)
    means = (source.means - centre) @ white
    between, within = np.square(means).sum(axis=1).mean(), (white * (source.covariance @ white)).sum()
    own = max(float(np.sqrt(between / max(between + within, 1e-12))), 1e-6)
    return own, float((unit((values - centre) @ white) @ unit(means).T).max(axis=1).mean()) / own
