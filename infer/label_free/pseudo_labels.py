"""Labels for a set of unlabelled images: every reading of them, weighted by how clearly it separates the classes."""

from dataclasses import dataclass

import numpy as np

from uda.infer.label_free.layout import Layout
from uda.infer.label_free.readings import READINGS, membership, settle, with_mix
from uda.infer.label_free.statistics import ClassStatistics, Floats, softmax, unit

MOST_IMAGES = 8000
"""The neighbour search takes quadratic time, so larger sets are sampled."""
_DECISIVENESS = 12.0  # a reading whose separation is 6% better has twice the weight
_MISFIT = 0.2  # how much it counts as noise that a class lies elsewhere than the source has it
_ONE_CLASS = 0.03  # keeps a few strays from showing a large contrast


@dataclass(frozen=True)
class PseudoLabels:
    probabilities: Floats
    """(images, classes)."""
    shift: Floats
    """How far the unit-length embeddings lie from the source's, with the mix of classes taken out."""
    weight: float
    """Of these labels in training, beside a method's loss."""
    readings: dict[str, Floats]
    """Each reading's own (images, classes) probabilities."""


def pseudo_labels(source: ClassStatistics, embeddings: Floats, class_mix: Floats | None = None) -> PseudoLabels:
    return weighed(source, Layout.of(source, embeddings), class_mix)[0]


def weighed(source: ClassStatistics, layout: Layout, class_mix: Floats | None) -> tuple[PseudoLabels, Floats]:
    """The pseudo-labels, and the weight that each of their readings got."""
    readings = dict(named for read in READINGS for named in read(layout))
    if class_mix is not None:
        mix = (class_mix + 0.01) / (class_mix + 0.01).sum()
        readings = {"with the stated mix": settle(layout, with_mix(layout, mix), mix=mix)}
    weights = softmax(_DECISIVENESS * np.log([[separation(layout, one) for one in readings.values()]]))[0]
    blend = np.tensordot(weights.astype(np.float32), np.stack(list(readings.values())), 1)
    members, counts, say = membership(blend)
    shift = say @ (members.T @ layout.values - source.means)
    # The methods' losses pull towards even classes, so the less even they are, the more the labels must hold.
    weight = float(counts.max() / counts.sum())
    by_image = {name: one[layout.scene] for name, one in readings.items()}
    return PseudoLabels(blend[layout.scene], shift, weight, by_image), weights


def separation(layout: Layout, probabilities: Floats) -> float:
    """Signal over noise: how far these classes lie apart along the source's class directions, against their spread.

    Cutting one class into several gives little signal, and joining two gives much noise.
    """
    members, counts, _ = membership(probabilities)
    shares, places = counts / counts.sum(), layout.neighbours.smooth(layout.places)
    found, expected = (means - shares @ means for means in (members.T @ places, layout.classes))
    contrast = shares @ (found * expected).sum(axis=1) / (shares @ np.square(expected).sum(axis=1) + _ONE_CLASS)
    within = places.var(axis=0).sum() - shares @ np.square(found).sum(axis=1)
    noise = within + _MISFIT * shares @ np.square(found - contrast * expected).sum(axis=1)
    return max(float(contrast), 1e-3) / max(float(noise), 1e-6) ** 0.5


def signal(layout: Layout, probabilities: Floats) -> float:
    """How much of what sets the images apart points towards their classes, as a mean cosine."""
    labels = probabilities.argmax(axis=1)[np.unique(layout.scene, return_index=True)[1]]
    members, _, say = membership(np.eye(len(layout.classes))[labels])
    places = layout.places - say @ (members.T @ layout.places - layout.classes / 2)
    return max(0.0, float((places * unit(layout.classes)[labels]).sum(axis=1).mean() / layout.lengths.mean()))
