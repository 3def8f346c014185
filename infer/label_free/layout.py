"""Where the target's images lie, relative to the source's classes and to each other. Every reading starts from this."""

from dataclasses import dataclass

import numpy as np

from uda.infer.label_free.neighbours import Neighbours, scenes
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, class_sums, unit, whitening

_SAME_SCENE = 0.1  # of the squared distance between two images of one class
_NEIGHBOURS, _FEWEST_NEIGHBOURS = 10, 3
_TARGET_SCATTER = 0.7  # the most that the target's own scatter counts for in the whitening


@dataclass(frozen=True)
class Layout:
    """Near-identical images, such as the frames of a video, make one scene. The arrays have a row for each scene."""

    scene: Indices
    """Each image's row."""
    values: Floats
    """The unit-length embeddings."""
    classes: Floats
    """(classes, axes): the source's class means, on the axes that they span, at a typical distance of 1 from 0."""
    places: Floats
    """The scenes on the same axes."""
    unshifted: Floats
    """The same, blind to the direction of the source's mean embedding, which a new domain shares least."""
    lengths: Floats
    """(scenes, 1): how far each lies from the target's mean, in all directions."""
    detail: Floats
    """All directions, decorrelated, so that the target's own class means there give a linear discriminant."""
    neighbours: Neighbours

    @classmethod
    def of(cls, source: ClassStatistics, embeddings: Floats) -> "Layout":
        values, centre = unit(embeddings.astype(np.float32)), source.means.mean(axis=0)
        spread = min(float(np.trace(source.covariance)), float(values.var(axis=0).sum()))
        scene = scenes(values, _SAME_SCENE * 2 * spread)
        values = unit(class_sums(values, scene, int(scene.max()) + 1))

        white = whitening(_within_class_scatter(source, values))
        means = (source.means - centre) @ white
        size = max(float(np.sqrt(np.square(means).sum(axis=1).mean())), 1e-6)
        axes = np.linalg.svd(means, full_matrices=False)[2][: max(1, len(means) - 1)].T
        onto, along = white @ axes / size, unit(centre)
        points = (values - values.mean(axis=0)) @ white / size
        lengths = np.linalg.norm(points, axis=1, keepdims=True).clip(1e-6)
        count = np.clip(len(values) // len(means), _FEWEST_NEIGHBOURS, _NEIGHBOURS)  # no more than a class can supply
        return cls(
            scene,
            values,
            means @ axes / size,
            (values - centre) @ onto,
            (values - np.outer(values @ along, along)) @ onto,
            lengths,
            points / lengths @ whitening(points.T @ points),
            Neighbours.of(points, int(count)),
        )


def _within_class_scatter(source: ClassStatistics, values: Floats) -> Floats:
    """Mutual neighbours nearly always share a class, so the gaps between them show the target's without labels."""
    rows, columns = Neighbours.of(values, _FEWEST_NEIGHBOURS).links.nonzero()
    gaps = (values[rows] - values[columns])[rows < columns]
    share = _TARGET_SCATTER * len(gaps) / (len(gaps) + values.shape[1])  # a few pairs would whiten the target away
    known = source.covariance / max(float(np.trace(source.covariance)), 1e-12)
    return (1 - share) * known + share * (gaps.T @ gaps) / max(float(np.square(gaps).sum()), 1e-12)
