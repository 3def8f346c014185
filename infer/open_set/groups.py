"""Sorting unknown images into groups of like ones, for a person to name."""

import numpy as np

from uda.infer.label_free.statistics import Floats, Indices, unit

_FEWEST = 5  # images a group, on average


def groups(embeddings: Floats, most: int) -> list[Indices]:
    """Up to `most` groups of rows, the largest first, each led by its most typical. Time is quadratic in the rows."""
    from scipy.cluster.hierarchy import fcluster, ward
    from scipy.spatial.distance import squareform
    from sklearn.metrics import euclidean_distances, silhouette_score

    values = unit(embeddings.astype(np.float32))
    labels, counts = np.zeros(len(values), int), range(2, min(most, len(values) // _FEWEST) + 1)
    if counts:
        distances = euclidean_distances(values)
        tree = ward(squareform(distances, checks=False))
        cuts = [cut for count in counts if (cut := fcluster(tree, count, "maxclust")).max() > 1]  # copies do not part
        labels = max(cuts, key=lambda cut: silhouette_score(distances, cut, metric="precomputed"), default=labels)
    members = sorted((np.flatnonzero(labels == label) for label in np.unique(labels)), key=len, reverse=True)
    return [rows[np.argsort(-values[rows] @ values[rows].mean(axis=0), kind="stable")] for rows in members]
