"""MCD: two classifiers look for target images to disagree on, and G makes them agree (Saito et al. 2018)."""

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from uda.adapt.methods.base import Method, Phase, Setup, Step

EXTRACTOR_STEPS = 4


def classifier_discrepancy(first: Tensor, second: Tensor) -> Tensor:
    """The mean of |p - p'| over images and classes, for two classifiers' (batch, classes) logits."""
    return (first.softmax(dim=1) - second.softmax(dim=1)).abs().mean()


class Mcd(Method):
    """C is the first classifier, and the only one that ships."""

    needs_extractor = needs_source = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.second = setup.new_classifier()

    def source_loss(self, step: Step) -> Tensor:
        return step.cross_entropy(self.second(step.source.features))

    def phases(self, step: Step) -> Iterator[Phase]:
        first = step.model.classifier
        disagreement = classifier_discrepancy(step.target.logits, self.second(step.target.features))
        errors = step.source_loss + self.source_loss(step)
        yield Phase(errors - disagreement, [*first.parameters(), *self.second.parameters()])
        for _ in range(EXTRACTOR_STEPS):
            # The classifiers' phase left G as it was, so its features serve once more.
            features = step.target.features
            yield Phase(
                classifier_discrepancy(first(features), self.second(features)), step.model.extractor_parameters()
            )
            step = replace(step)
