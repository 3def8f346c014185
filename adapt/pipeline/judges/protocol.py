"""What the pipeline asks of a judge. `predictions` are a class for each of the target's images."""

from typing import Protocol

from uda.infer.label_free.estimate import Estimate, Gain
from uda.infer.label_free.pseudo_labels import PseudoLabels
from uda.infer.label_free.statistics import Floats, Indices


class TargetJudge(Protocol):
    @property
    def pseudo_labels(self) -> PseudoLabels:
        """What the adapted model is trained towards."""

    @property
    def related(self) -> bool:
        """Whether the images seem to show the model's classes at all."""

    @property
    def rival_mixes(self) -> dict[str, Floats]:
        """The class mixes that it is torn between, by name."""

    def chances(self, predictions: Indices) -> Floats:
        """That each prediction is right."""

    def estimate(self, predictions: Indices) -> Estimate: ...

    def collapsed(self, predictions: Indices) -> bool: ...

    def compare(self, before: Indices, after: Indices) -> Gain: ...
