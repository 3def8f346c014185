"""Labels for a set of unlabelled images: every reading of them, weighted by how clearly it separates the classes."""

from dataclasses import dataclass

import numpy as np

from uda.infer.label_free import tuned
from uda.infer.label_free.layout import Layout
from uda.infer.label_free.readings import READINGS, Classes, closeness, stated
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
        self.layout, self.readings = layout, [reading for read in READINGS for reading in read(layout)]
        if class_mix is None:
            prior = np.log([reading.odds for reading in self.readings])
        else:
            self.readings += stated(layout, class_mix)
            prior = np.array([closeness(layout.mix(reading.probabilities), class_mix) for reading in self.readings])
        self.separations = [_separation(layout, reading.probabilities) for reading in self.readings]
        self.weights = softmax(prior + tuned.DECISIVENESS * np.log([self.separations]))[0].astype(np.float32)
        self.blend = np.tensordot(self.weights, np.stack([reading.probabilities for reading in self.readings]), 1)

    def pseudo_labels(self, source: ClassStatistics) -> PseudoLabels:
        classes, scene = Classes(self.blend), self.layout.scene
        readings = {reading.name: reading.probabilities[scene] for reading in self.readings}
        # The methods' losses pull towards even classes, so the less even they are, the more the labels must hold.
        weight = max(tuned.LEAST_WEIGHT, float(classes.shares.max()))
        return PseudoLabels(self.blend[scene], classes.shift(self.layout.values, source.means), weight, readings)


def _separation(layout: Layout, probabilities: Floats) -> float:
    """Signal over noise: how far these classes lie apart along the source's class directions, against their spread.

    Cutting one class into several gives little signal, and joining two gives much noise.
    """
    classes, places = Classes(probabilities), layout.neighbours.smooth(layout.places)
    shares, found = classes.shares, classes.means(places)
    within = np.square(places).sum(axis=1).mean() - shares @ np.square(found).sum(axis=1)
    found, expected = (means - layout.freedom * shares @ means for means in (found, layout.classes))
    contrast = shares @ (found * expected).sum(axis=1) / (shares @ np.square(expected).sum(axis=1) + tuned.STRAYS)
    noise = within + tuned.MISFIT * shares @ np.square(found - contrast * expected).sum(axis=1)
    return float(max(contrast, 1e-3) / np.sqrt(max(noise, 1e-6)))
