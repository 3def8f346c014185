"""Which target images belong to no source class, from the source's class statistics alone.

Each image is first replaced by the mean of its neighbourhood, so that a kind of thing is judged as a whole. It is then
compared with the classes twice. Seen from the origin, things from another world stand out, however alike the classes
are. Seen from the middle of the target, so do things that share the classes' look and are none of them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, unit, whitening
from uda.infer.open_set.mixture import Mixture

_SMOOTHING_ROUNDS = 6
_SHIFT_ROUNDS = 2
_FEW = 0.05  # a class with this share of an equal one's images counts half in the shift
_OWN_WEIGHT = 0.1  # an image's in its own neighbourhood: about that of one true neighbour
# The share of the images called unknown that truly were, over 200 withheld-class and closed targets, rose with the gap.
_TRUST, _MOST_TRUST = 1.8, 0.95
_OWN_WORD = 0.5  # a model's own surest images may be of any kind
_SUSPECT = 0.09  # of share * gap²: a quarter of the images at a gap of 0.6, or a half at 0.42
_SUSPECT_IMAGES = 2000


class Unknowns(NamedTuple):
    goals: Floats
    """For each image, from 0 to 1: how far it falls on the unknown side of the best split that could be found."""
    trust: Floats
    """For each image, how often such a split is right about those that it calls unknown."""
    presence: Floats
    """For each of the source's classes, the chance that the target holds it."""


class _Split(NamedTuple):
    chances: Floats
    """Of being unknown."""
    gap: float
    """Between the cosines of the known images and those of the unknown."""


def find_unknown(source: ClassStatistics | None, embeddings: Floats, probabilities: Floats | None = None) -> Unknowns:
    """With no statistics of a `source`, the images that the model's `probabilities` are surest of stand in."""
    if source is None:
        assert probabilities is not None
        found = find_unknown(_stand_in(embeddings, probabilities), embeddings)
        return Unknowns(found.goals, found.trust * _OWN_WORD, np.ones(probabilities.shape[1], np.float32))
    foreign, alike, presence = _splits(source, embeddings)
    gaps = np.where(foreign.chances > 0.5, max(foreign.gap, alike.gap), alike.gap)
    trust = np.minimum(_TRUST * gaps, _MOST_TRUST)
    return Unknowns(np.maximum(foreign.chances, alike.chances).astype(np.float32), trust, presence)


def suspected_share(source: ClassStatistics, embeddings: Floats) -> float:
    """The share of the images that clearly belong to no class, or 0 unless they are many and stand well apart."""
    splits = _splits(source, embeddings[:_SUSPECT_IMAGES])[:2]
    shares = [(float((split.chances > 0.9).mean()), split.gap) for split in splits]
    return max(share * (share * gap**2 > _SUSPECT) for share, gap in shares)


def _splits(source: ClassStatistics, embeddings: Floats) -> tuple[_Split, _Split, Floats]:
    """As seen from the origin, and from the middle of the target. Then each class's chance of being there."""
    white = whitening(source.covariance)
    means = source.means @ white
    points = _neighbourhoods(unit(embeddings.astype(np.float32)) @ white, len(means))

    known = 1 - _foreign(unit(points) @ unit(means).T).chances
    centred = unit(points - np.average(points, axis=0, weights=known + 1e-9).astype(np.float32))
    labels = (centred @ unit(means - means.mean(axis=0)).T).argmax(axis=1)
    for _ in range(_SHIFT_ROUNDS):
        shifted = means + _class_balanced_mean(points - means[labels], labels, known, len(means))
        plain = unit(points) @ unit(shifted).T
        foreign = _foreign(plain)
        related = 1 - foreign.chances
        centre = _class_balanced_mean(points, labels, related, len(means))
        centred, directions = unit(points - centre), unit(shifted - centre)
        labels, cosines = _nearest(centred, directions)
        mixture = Mixture.of(cosines, related)
        known = np.minimum(related, 1 - mixture.chances(cosines))

    # A class that is in the target moves half way to its best images, which leaves their look-alikes behind.
    anchors, matches = _anchors(centred, labels, cosines * related, len(means))
    presence = _presence(mixture, matches)
    labels, cosines = _nearest(centred, unit(directions + presence[:, None] * anchors))
    unknown = Mixture.of(cosines, related).chances(cosines)
    # Where classes are alike, an image can point at none of them only because it lies between them.
    nearness = plain[np.arange(len(labels)), labels]
    unknown *= nearness < np.average(nearness, weights=related * (1 - unknown) + 1e-9)
    return foreign, _Split(unknown, mixture.gap), presence


def _stand_in(embeddings: Floats, probabilities: Floats) -> ClassStatistics:
    surest = probabilities.max(axis=1) >= np.median(probabilities.max(axis=1))
    return ClassStatistics.of(
        embeddings[surest], np.unique(probabilities[surest].argmax(axis=1), return_inverse=True)[1]
    )


def _reach(images: int, classes: int) -> int:
    """How many neighbours an image has. A larger set has larger groups, but a class must be able to supply them."""
    return round(min(math.sqrt(images) / 2, max(3, images / classes)))


def _neighbourhoods(points: Floats, classes: int) -> Floats:
    """Each point, diffused over a graph of nearest neighbours."""
    neighbours = Neighbours.of(points, _reach(len(points), classes))
    rows = np.indices(neighbours.index.shape)[0]
    links = (neighbours.cosines.clip(0).ravel() ** 2, (rows.ravel(), neighbours.index.ravel()))
    graph = sparse.csr_array(links, shape=(len(points), len(points)))
    graph = graph + graph.T + _OWN_WEIGHT * sparse.eye_array(len(points), dtype=np.float32)
    for _ in range(_SMOOTHING_ROUNDS):
        points = graph @ points / graph.sum(axis=1)[:, None]
    return points


def _foreign(cosines: Floats) -> _Split:
    best = cosines.max(axis=1)
    mixture = Mixture.of(best, np.ones_like(best))
    return _Split(mixture.chances(best), mixture.gap)


def _nearest(points: Floats, directions: Floats) -> tuple[Indices, Floats]:
    cosines = points @ directions.T
    return cosines.argmax(axis=1), cosines.max(axis=1)


def _class_balanced_mean(values: Floats, labels: Indices, weights: Floats, classes: int) -> Floats:
    """Every class that has more than a few images counts the same, so that the mix of classes cancels."""
    counts = np.bincount(labels, weights)[labels]
    mean: Floats = np.average(values, axis=0, weights=(weights + 1e-9) / (counts + _FEW * len(labels) / classes))
    return mean.astype(np.float32)


def _anchors(centred: Floats, labels: Indices, cosines: Floats, classes: int) -> tuple[Floats, Floats]:
    """For each class, the direction and the mean cosine of the images that match it best. Zeros if none chose it."""
    anchors, matches = np.zeros((classes, centred.shape[1]), np.float32), np.zeros(classes)
    order = np.argsort(-cosines)
    for label in np.unique(labels):
        best = order[labels[order] == label][: 1 + _reach(len(labels), classes)]
        anchors[label], matches[label] = centred[best].mean(axis=0), cosines[best].mean()
    return unit(anchors), matches


def _presence(mixture: Mixture, matches: Floats) -> Floats:
    """Each class's chance of being in the target. Where nearly all are, a weak best match is believed too."""
    share = 0.5
    for _ in range(10):
        present: Floats = expit(logit(share) - mixture.evidence(matches) / 2)  # a best match is partly luck
        share = (present.sum() + 0.5) / (len(present) + 1)
    return present.astype(np.float32)
