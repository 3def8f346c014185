"""The judge of a run that was given labels. The label-free readings become priors, and the labels weigh them."""

from collections.abc import Mapping, Sequence

import numpy as np

from uda.adapt.pipeline.judges.protocol import TargetJudge
from uda.infer.few_labels.posterior import posterior
from uda.infer.label_free.estimate import Estimate, Gain
from uda.infer.label_free.pseudo_labels import PseudoLabels
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices
from uda.infer.outputs import ArrayOutputs

_WEIGHT = 4.0  # labels outrank the source and the method wherever they disagree


class LabelledJudge:
    related = True  # someone has looked, and found the classes

    def __init__(
        self,
        label_free: Sequence[TargetJudge],
        statistics: ClassStatistics | None,
        outputs: ArrayOutputs,
        labels: Mapping[int, int],
    ) -> None:
        """`labels` gives the class of some rows of `outputs`."""
        first = label_free[0].pseudo_labels
        priors = [outputs.probabilities, *first.readings.values(), *(j.pseudo_labels.probabilities for j in label_free)]
        rows, classes = np.array(list(labels)), np.array(list(labels.values()))
        self.posterior = posterior(outputs.embedding, priors, rows, classes, outputs.probabilities.shape[1], statistics)
        self.pseudo_labels = PseudoLabels(self.posterior.probabilities, first.shift, _WEIGHT, {})
        self.rival_mixes: dict[str, Floats] = {}

    def chances(self, predictions: Indices) -> Floats:
        return self.posterior.chances[np.arange(len(predictions)), predictions]

    def estimate(self, predictions: Indices) -> Estimate:
        return self.posterior.estimate(predictions)

    def collapsed(self, predictions: Indices) -> bool:
        return False  # labels show a collapse as the loss that it is

    def compare(self, before: Indices, after: Indices) -> Gain:
        return self.posterior.compare(before, after)
