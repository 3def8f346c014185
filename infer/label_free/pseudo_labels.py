"""Reference labels for a set of unlabelled images, from their own structure and the source's class statistics.

Two candidates are worked out in closed form. The cautious one holds for any mix of classes. The even one is more
accurate when the classes are about equally common, and ruinous when they are not. docs/guard.md has the reasoning.
"""

from dataclasses import dataclass

import numpy as np

from uda.infer.label_free.neighbours import Neighbours
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, class_sums, unit, whitening

MOST_IMAGES = 8000
"""The neighbour search takes quadratic time, so larger sets are sampled."""
_NEIGHBOURS = 10
_TARGET_SCATTER = 0.7  # the most that the target's own scatter counts for in the whitening
_CAUTIOUS_SHARPNESS = 20.0
_EVEN_SHARPNESS = 7.0  # softer, so that neighbours can outvote an image
_EVEN_FROM, _EVEN_TO = 0.68, 0.76  # the overlap with equal classes across which the even candidate takes over


@dataclass(frozen=True)
class Reference:
    probabilities: Floats
    """(images, classes)."""
    shift: Floats
    """How far the unit-length embeddings lie from the source's, with the mix of classes taken out."""
    evenness: float
    """The even candidate's share of the blend."""
    points: Floats
    """The embeddings, whitened, about the centre of the source's classes."""
    directions: Floats
    """Of the source's classes from that centre, at unit length."""
    neighbours: Neighbours
    white: Floats
    """The whitening matrix."""


def reference(source: ClassStatistics, embeddings: Floats) -> Reference:
    values, centre = unit(embeddings.astype(np.float32)), source.means.mean(axis=0)
    white = whitening(_within_class_scatter(source, values))
    points, directions = (values - centre) @ white, unit((source.means - centre) @ white)
    per_class = len(values) / len(directions)
    neighbours = Neighbours.of(points, int(np.clip(per_class, 3, _NEIGHBOURS)))  # no more than a class can supply

    # Cautious: the shift is the mean of each class's own, so the mix cancels. The classes that are present count
    # about equally, or one that swallowed others would drag the shift after it.
    shift, prior, scores = np.zeros_like(centre), np.zeros(len(directions), np.float32), points @ directions.T
    for _ in range(6):
        logits = _CAUTIOUS_SHARPNESS * _scaled(scores - shift @ white @ directions.T) + prior / 2
        cautious = neighbours.smooth(softmax(logits))
        labels, counts, prior = cautious.argmax(axis=1), _counts(cautious), _rarity(cautious)
        weights = counts / (counts + 0.3 * per_class)
        shift = ((weights[labels] / counts[labels]) @ values - weights @ source.means) / weights.sum()
    moved = unit(points - shift @ white)
    for _ in range(3):
        logits = _CAUTIOUS_SHARPNESS * _with_centroids(moved, directions, cautious, 0.3) + _rarity(cautious)
        cautious = neighbours.smooth(softmax(logits))

    # Even: the plain mean is then the shift, and owes nothing to labels that may be wrong.
    centred = unit(points - points.mean(axis=0))
    even = neighbours.smooth(softmax(_EVEN_SHARPNESS * _scaled(centred @ directions.T)))
    for _ in range(3):
        even = neighbours.smooth(softmax(_EVEN_SHARPNESS * _with_centroids(centred, directions, even, 0.5)))

    overlap = (_overlap(cautious) + _overlap(centred @ directions.T)) / 2  # the first errs low, the second high
    share = float(np.interp(overlap, (_EVEN_FROM, _EVEN_TO), (0, 1)))
    shift = (1 - share) * shift + share * (values.mean(axis=0) - centre)
    return Reference((1 - share) * cautious + share * even, shift, share, points, directions, neighbours, white)


def softmax(logits: Floats) -> Floats:
    # The floor keeps denormal numbers, which are slow, out of the sums that follow.
    powers: Floats = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -40))
    return powers / np.sum(powers, axis=1, keepdims=True)


def _within_class_scatter(source: ClassStatistics, values: Floats) -> Floats:
    """Mutual neighbours nearly always share a class, so the gaps between them show the target's without labels."""
    neighbours = Neighbours.of(values, 3)
    rows, columns = np.nonzero((neighbours.weights() > 0) & (neighbours.index > np.arange(len(values))[:, None]))
    gaps = values[rows] - values[neighbours.index[rows, columns]]
    share = _TARGET_SCATTER * len(gaps) / (len(gaps) + values.shape[1])  # a few pairs would whiten the target away
    known = source.covariance / max(float(np.trace(source.covariance)), 1e-12)
    return (1 - share) * known + share * (gaps.T @ gaps) / max(float(np.square(gaps).sum()), 1e-12)


def _with_centroids(points: Floats, directions: Floats, probabilities: Floats, trust: float) -> Floats:
    """Likeness to the source's classes, blended with likeness to the target's own centroids where they have members."""
    labels: Indices = probabilities.argmax(axis=1)
    counts, centroids = _counts(probabilities), unit(class_sums(points, labels, len(directions)))
    weights = trust * counts / (counts + 3)
    return (1 - weights) * _scaled(points @ directions.T) + weights * _scaled(points @ centroids.T)


def _scaled(scores: Floats) -> Floats:
    """With a median best score of 1, so that one sharpness suits every backbone and every size of shift."""
    return scores / max(float(np.median(scores.max(axis=1))), 1e-6)


def _counts(scores: Floats) -> Floats:
    return np.bincount(scores.argmax(axis=1), minlength=scores.shape[1]).astype(np.float32)


def _relative_sizes(scores: Floats) -> Floats:
    """Each predicted class's size as a share of an equal one's, capped at 1."""
    return np.minimum(_counts(scores) * scores.shape[1] / len(scores), 1)


def _rarity(scores: Floats) -> Floats:
    """A log prior that holds back nearly empty classes but never favours a large one."""
    return np.log(_relative_sizes(scores) + 0.05)


def _overlap(scores: Floats) -> float:
    return float(_relative_sizes(scores).mean())
