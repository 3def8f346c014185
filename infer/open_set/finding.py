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

_SMOOTHING_ROUNDS = 5
_SHIFT_ROUNDS = 2
_FEW = 0.05  # a class with this share of an equal one's images counts half in the shift
_ANCHOR_IMAGES = 3
_OWN_WEIGHT = 0.1  # an image's in its own neighbourhood: about that of one true neighbour
_SUSPECT = 0.09  # of share * gap²: a quarter of the images at a gap of 0.6, or a half at 0.42
_SUSPECT_IMAGES = 2000


class _Split(NamedTuple):
    chances: Floats
    """Of being unknown."""
    gap: float
    """Between the cosines of the known images and those of the unknown."""


def find_unknown(source: ClassStatistics | None, embeddings: Floats, probabilities: Floats | None = None) -> Floats:
    """Each image's chance of belonging to no source class.

    For a model that kept no statistics of its `source`, the images that its `probabilities` are surest of stand in.
    """
    if source is None:
        assert probabilities is not None
        source = _stand_in(embeddings, probabilities)
    return np.maximum(*(split.chances for split in _splits(source, embeddings))).astype(np.float32)


def suspected_share(source: ClassStatistics, embeddings: Floats) -> float:
    """The share of the images that clearly belong to no class, or 0 unless they are many and stand well apart."""
    splits = _splits(source, embeddings[:_SUSPECT_IMAGES])
    shares = [(float((split.chances > 0.9).mean()), split.gap) for split in splits]
    return max(share * (share * gap**2 > _SUSPECT) for share, gap in shares)


def _splits(source: ClassStatistics, embeddings: Floats) -> tuple[_Split, _Split]:
    """As seen from the origin, and from the middle of the target."""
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
    labels, cosines = _nearest(centred, unit(directions + _presence(mixture, matches)[:, None] * anchors))
    unknown = Mixture.of(cosines, related).chances(cosines)
    # Where classes are alike, an image can point at none of them only because it lies between them.
    nearness = plain[np.arange(len(labels)), labels]
    unknown *= nearness < np.average(nearness, weights=related * (1 - unknown) + 1e-9)
    return foreign, _Split(unknown, mixture.gap)


def _stand_in(embeddings: Floats, probabilities: Floats) -> ClassStatistics:
    surest = probabilities.max(axis=1) >= np.median(probabilities.max(axis=1))
    return ClassStatistics.of(
        embeddings[surest], np.unique(probabilities[surest].argmax(axis=1), return_inverse=True)[1]
    )


def _neighbourhoods(points: Floats, classes: int) -> Floats:
    """Each point, diffused over a graph of nearest neighbours. A larger set has larger groups, and gets more."""
    count = min(math.sqrt(len(points)) / 2, max(3, len(points) / classes))  # no more than a class can supply
    neighbours = Neighbours.of(points, round(count))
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
        best = order[labels[order] == label][:_ANCHOR_IMAGES]
        anchors[label], matches[label] = centred[best].mean(axis=0), cosines[best].mean()
    return unit(anchors), matches


def _presence(mixture: Mixture, matches: Floats) -> Floats:
    """Each class's chance of being in the target. Where nearly all are, a weak best match is believed too."""
    share = 0.5
    for _ in range(10):
        present: Floats = expit(logit(share) - mixture.evidence(matches) / 2)  # a best match is partly luck
        share = (present.sum() + 0.5) / (len(present) + 1)
    return present.astype(np.float32)
