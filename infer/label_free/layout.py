"""Where the target's images lie, relative to the source's classes and to each other. Every reading starts from this."""

from dataclasses import dataclass

import numpy as np

from uda.infer.label_free import tuned
from uda.infer.label_free.neighbours import Neighbours, scenes
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, class_sums, unit, whitening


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
    freedom: float
    """From 0 to 1, rising with the target's distance off those axes, which no class mix can explain.

    The smaller that shift, the more the target says where its classes lie, and not only how they lie to each other.
    That is all there is to go by in a target of one class.
    """
    accident: float
    """The share of that shift, as it was measured, that sampling error alone would give."""
    specialised: bool
    """Whether the backbone was trained on these classes."""

    @classmethod
    def of(cls, source: ClassStatistics, embeddings: Floats) -> "Layout":
        values, centre = unit(embeddings.astype(np.float32)), source.means.mean(axis=0)
        spread = min(float(np.trace(source.covariance)), float(values.var(axis=0).sum()))
        scene = scenes(values, tuned.SAME_SCENE * 2 * spread)
        values = unit(class_sums(values, scene, int(scene.max()) + 1))

        white = whitening(_within_class_scatter(source, values))
        means = (source.means - centre) @ white
        size = max(float(np.sqrt(np.square(means).sum(axis=1).mean())), 1e-6)
        axes = np.linalg.svd(means, full_matrices=False)[2][: max(1, len(means) - 1)].T
        onto, along = white @ axes / size, unit(centre)
        points = (values - values.mean(axis=0)) @ white / size
        lengths = np.linalg.norm(points, axis=1, keepdims=True).clip(1e-6)
        # No more neighbours than a class can supply.
        count = np.clip(len(values) // len(means), tuned.FEWEST_NEIGHBOURS, tuned.NEIGHBOURS)
        offset = (values.mean(axis=0) - centre) @ white / size
        measured = max(float(offset @ offset - np.square(offset @ axes).sum()), 1e-12)
        within = float((white * (source.covariance @ white)).sum()) / size**2
        error = within * (1 / len(values) + 1 / tuned.TYPICAL_CLASS)
        return cls(
            scene,
            values,
            means @ axes / size,
            (values - centre) @ onto,
            (values - np.outer(values @ along, along)) @ onto,
            lengths,
            points / lengths @ whitening(points.T @ points),
            Neighbours.of(points, int(count)),
            1 - tuned.SMALL_SHIFT / (tuned.SMALL_SHIFT**2 + max(0.0, measured - error)) ** 0.5,
            min(1.0, error / measured) ** 0.5,
            source.specialised,
        )

    def mix(self, probabilities: Floats) -> Floats:
        """Each class's share of the images, from the scenes' probabilities."""
        return np.bincount(probabilities.argmax(axis=1)[self.scene], minlength=len(self.classes)) / len(self.scene)


def _within_class_scatter(source: ClassStatistics, values: Floats) -> Floats:
    """Mutual neighbours nearly always share a class, so the gaps between them show the target's without labels."""
    rows, columns = Neighbours.of(values, tuned.FEWEST_NEIGHBOURS).links.nonzero()
    gaps = (values[rows] - values[columns])[rows < columns]
    share = tuned.TARGET_SCATTER * len(gaps) / (len(gaps) + values.shape[1])  # a few would whiten it away
    known = source.covariance / max(float(np.trace(source.covariance)), 1e-12)
    return (1 - share) * known + share * (gaps.T @ gaps) / max(float(np.square(gaps).sum()), 1e-12)
