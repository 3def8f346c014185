"""How strongly one image's label bears on another's, as features whose inner products are a kernel.

Each image is compared with a fixed number of landmark images only, so time and memory grow in step with the images.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg
from sklearn.neighbors import kneighbors_graph

from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, unit, whitening

_LANDMARKS = 1000
_SAME_FRAME = 0.95  # the cosine, about the images' mean, from which two images are as good as one
_NEIGHBOURS = 10
_REACH = 0.95  # the chance that a walk over the neighbour graph takes another step
# The variance that each part of the kernel explains.
_GRAPH, _NEARNESS, _TEMPLATES, _PRIORS, _CLASS_MIX = 0.3, 0.7, 0.3, 0.2, 0.1


def kernel_features(
    embeddings: Floats, priors: Sequence[Floats], statistics: ClassStatistics | None
) -> tuple[Floats, Floats]:
    """The (images, landmarks) features, and the unit-length points on which the images were compared.

    Images are alike if many short paths of neighbours join them, if they are near, if they match the source's classes
    alike, and if the priors name them alike. The last two let one label rename a whole group.
    """
    values = unit(embeddings.astype(np.float32))
    values -= values.mean(axis=0)
    landmarks = _landmarks(unit(values))
    points = unit(values @ whitening(_scatter(values[landmarks], statistics)))
    cosines = points @ points[landmarks].T

    linear = [np.sqrt(_PRIORS / len(priors)) * prior for prior in priors]
    if statistics:
        matches = values @ statistics.templates().T
        linear.append(matches * np.sqrt(_TEMPLATES / max(float(np.square(matches).sum(axis=1).mean()), 1e-12)))
    shared = np.hstack([*linear, np.full((len(values), 1), np.sqrt(_CLASS_MIX))], dtype=np.float32)
    kernel = _NEARNESS * np.exp(cosines - 1) + shared @ shared[landmarks].T
    kernel += _GRAPH * _interpolation(cosines) @ _diffusion(points[landmarks])

    # Nystrom's method (Williams and Seeger, 2001), which is exact for the landmarks themselves.
    factor = linalg.cholesky(kernel[landmarks] + 1e-3 * np.eye(len(landmarks), dtype=np.float32), lower=True)
    return linalg.solve_triangular(factor, kernel.T, lower=True).T, points


def _landmarks(directions: Floats) -> Indices:
    """Rows drawn at random, less repeats: frames of one scene would be each other's only neighbours."""
    drawn = np.random.default_rng(0).permutation(len(directions))[: 3 * _LANDMARKS]
    repeats = np.tril(directions[drawn] @ directions[drawn].T > _SAME_FRAME, -1).any(axis=1)
    return drawn[~repeats & (directions[drawn].any(axis=1) | (drawn == drawn[0]))][:_LANDMARKS]


def _graph(points: Floats, count: int) -> Floats:
    """Row i is 1 at each of the nearest others of point i."""
    if len(points) == 1:
        return np.ones((1, 1), np.float32)
    return kneighbors_graph(points, min(count, len(points) - 1), metric="cosine").astype(np.float32).toarray()


def _scatter(values: Floats, statistics: ClassStatistics | None) -> Floats:
    """How images vary within a class: as the source's do, and as neighbours in the target do."""
    rows, columns = np.nonzero(_graph(values, 3))
    gaps = values[rows] - values[columns]
    share = len(gaps) / (len(gaps) + 4 * values.shape[1])  # a few pairs would whiten the classes away
    known = statistics.covariance if statistics else np.eye(values.shape[1], dtype=np.float32)
    parts = (share, gaps.T @ gaps), (1 - share, known)
    return np.sum([weight * part / max(float(np.trace(part)), 1e-12) for weight, part in parts], axis=0)


def _diffusion(points: Floats) -> Floats:
    """The regularised Laplacian kernel of the neighbour graph (Zhou et al., 2004), with ones on its diagonal."""
    chosen = _graph(points, _NEIGHBOURS)
    weights = (chosen + chosen.T) * (points @ points.T).clip(0.01)
    scale = weights.sum(axis=1) ** -0.5
    kernel = linalg.inv(np.eye(len(points), dtype=np.float32) - _REACH * weights * scale * scale[:, None])
    scale = np.diag(kernel) ** -0.5
    return kernel * scale * scale[:, None]


def _interpolation(cosines: Floats) -> Floats:
    """Each image as a mean of its three nearest landmarks. A landmark is itself."""
    count = min(3, cosines.shape[1])
    nearest, weights = np.argpartition(cosines, -count, axis=1)[:, -count:], np.zeros_like(cosines)
    np.put_along_axis(weights, nearest, (1 - np.take_along_axis(cosines, nearest, 1)).clip(1e-6) ** -2, 1)
    return weights / weights.sum(axis=1, keepdims=True)
