"""Exact t-SNE (van der Maaten and Hinton 2008) for a few hundred points.

At that size it is done before scikit-learn's would have been imported. It starts from the principal components, so it
draws no random numbers.
"""

import numpy as np

from uda.infer.label_free.statistics import Floats

_PERPLEXITY = 30
_STEPS, _EARLY_STEPS, _EXAGGERATION = 300, 80, 8


def tsne(features: Floats) -> Floats:
    """From (points, width) features to (points, 2) positions."""
    count = len(features)
    centred = (features - features.mean(axis=0)).astype(np.float64)
    gram = centred @ centred.T
    if count < 3 or not 0 < gram.trace() < np.inf:
        return np.zeros((count, 2))
    lengths = gram.diagonal()
    wanted = affinities(lengths[:, None] + lengths - 2 * gram, min(_PERPLEXITY, max(1.5, (count - 1) / 3)))
    joint = ((wanted + wanted.T) / (2 * count)).astype(np.float32)

    values, vectors = np.linalg.eigh(gram)
    points = (vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]) / values[-1]) * 1e-2).astype(np.float32)
    velocity, gains = np.zeros_like(points), np.ones_like(points)
    for step in range(_STEPS):
        early = step < _EARLY_STEPS
        slope = _gradient(points, joint, _EXAGGERATION if early else 1)
        gains = np.where(slope * velocity < 0, gains + 0.2, np.maximum(gains * 0.8, 0.01))
        velocity = (0.5 if early else 0.8) * velocity - count / (_EXAGGERATION if early else 1) * gains * slope
        points += velocity
    return points


def affinities(distances: Floats, perplexity: float) -> Floats:
    """From squared distances to each row's Gaussian over the other points, as wide as `perplexity` asks."""
    others = ~np.eye(len(distances), dtype=bool)
    gaps = others * (distances - distances.min(axis=1, keepdims=True, where=others, initial=np.inf))
    gaps = (gaps / np.maximum(gaps.mean(axis=1, keepdims=True), 1e-30)).astype(np.float32)
    log_precision = np.full((len(gaps), 1), 4, np.float32)
    for halving in range(14):
        exponents = np.minimum(np.exp(log_precision) * gaps, 30)  # smaller weights would be slow subnormal numbers
        weights = others * np.exp(-exponents)
        total = weights.sum(axis=1, keepdims=True)
        entropy = np.log(total) + (weights * exponents).sum(axis=1, keepdims=True) / total
        log_precision += np.sign(entropy - np.log(perplexity)) * 4 / 2**halving
    return weights / total


def _gradient(points: Floats, joint: Floats, exaggeration: float) -> Floats:
    """A quarter of the gradient of the divergence."""
    ones, lengths = np.ones((len(points), 1), np.float32), np.square(points).sum(axis=1, keepdims=True)
    kernel = np.hstack([-2 * points, lengths + 1, ones]) @ np.hstack([points, ones, lengths]).T  # 1 + distance²
    np.reciprocal(kernel, out=kernel)
    np.fill_diagonal(kernel, 0)
    forces = kernel * (-1 / (exaggeration * kernel.sum()))
    forces += joint
    forces *= kernel
    sums = forces @ np.hstack([points, ones])
    return exaggeration * (sums[:, 2:] * points - sums[:, :2])
