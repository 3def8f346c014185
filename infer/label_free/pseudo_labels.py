"""Labels for a set of unlabelled images: every reading of them, weighted by how clearly it separates the classes."""

from dataclasses import dataclass

import numpy as np

from uda.infer.label_free import tuned
from uda.infer.label_free.layout import Layout
from uda.infer.label_free.readings import READINGS, Classes, stated
from uda.infer.label_free.statistics import ClassStatistics, Floats, softmax

MOST_IMAGES = 8000
"""The neighbour search takes quadratic time, so larger sets are sampled."""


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
    return Weighed(Layout.of(source, embeddings), class_mix).pseudo_labels(source)


class Weighed:
    """The readings of a layout, their weights and their blend, all with a row for each scene."""

    def __init__(self, layout: Layout, class_mix: Floats | None) -> None:
        self.layout, self.readings = layout, dict(named for read in READINGS for named in read(layout))
        if class_mix is not None:
            self.readings.update(stated(layout, class_mix))
        self.separations = [_separation(layout, one) for one in self.readings.values()]
        evidence = tuned.DECISIVENESS * np.log(self.separations)
        if class_mix is not None:
            evidence += tuned.STATED_MIX * np.sqrt([self.mix(name) for name in self.readings]) @ np.sqrt(class_mix)
        self.weights = softmax(evidence[None])[0].astype(np.float32)
        self.blend = np.tensordot(self.weights, np.stack(list(self.readings.values())), 1)

    def mix(self, reading: str) -> Floats:
        """Each class's share of the images."""
        labels = self.readings[reading].argmax(axis=1)[self.layout.scene]
        return np.bincount(labels, minlength=len(self.layout.classes)) / len(labels)

    def pseudo_labels(self, source: ClassStatistics) -> PseudoLabels:
        classes, scene = Classes(self.blend), self.layout.scene
        readings = {name: one[scene] for name, one in self.readings.items()}
        # The methods' losses pull towards even classes, so the less even they are, the more the labels must hold.
        weight = float(classes.shares.max())
        return PseudoLabels(self.blend[scene], classes.shift(self.layout.values, source.means), weight, readings)


def _separation(layout: Layout, probabilities: Floats) -> float:
    """Signal over noise: how far these classes lie apart along the source's class directions, against their spread.

    Cutting one class into several gives little signal, and joining two gives much noise.
    """
    classes, places = Classes(probabilities), layout.neighbours.smooth(layout.places)
    shares, found = classes.shares, classes.means(places)
    within = np.square(places).sum(axis=1).mean() - shares @ np.square(found).sum(axis=1)
    # The smaller the shift, the more it says where the classes lie, and not only how they lie to each other.
    # That is all there is to go by in a target of one class.
    free = 1 - tuned.SMALL_SHIFT / np.hypot(tuned.SMALL_SHIFT, layout.distance)
    found, expected = (means - free * shares @ means for means in (found, layout.classes))
    contrast = shares @ (found * expected).sum(axis=1) / (shares @ np.square(expected).sum(axis=1) + tuned.STRAYS)
    noise = within + tuned.MISFIT * shares @ np.square(found - contrast * expected).sum(axis=1)
    return float(max(contrast, 1e-3) / np.sqrt(max(noise, 1e-6)))
