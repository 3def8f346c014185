"""CDAN: a domain discriminator that sees the features together with the prediction (Long et al. 2018)."""

import math

import torch
from torch import Tensor

from uda.adapt.methods.base import Method, Output, Setup, Step
from uda.adapt.methods.dann import Discriminator

# The paper's limit for the exact outer product, and the width of the projection that stands in for a larger one.
LARGEST_PRODUCT, PROJECTED = 4096, 1024


def outer_product(features: Tensor, probabilities: Tensor) -> Tensor:
    """p ⊗ g for each image: from (batch, width) and (batch, classes) to (batch, classes * width)."""
    return (probabilities[:, :, None] * features[:, None, :]).flatten(1)


def projected_product(features: Tensor, probabilities: Tensor, projection: Tensor) -> Tensor:
    """(g R_g) ⊙ (p R_p) / √d, whose inner products estimate those of `outer_product`: (batch, d).

    `projection` is R_g above R_p: (width + classes, d), with independent entries of variance 1.
    """
    of_features, of_probabilities = projection.tensor_split([features.shape[1]])
    return (features @ of_features) * (probabilities @ of_probabilities) / math.sqrt(projection.shape[1])


class Cdan(Method):
    needs_extractor = needs_source = True
    projection: Tensor | None

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width, classes = setup.model.head.width, setup.classes
        exact = width * classes <= LARGEST_PRODUCT
        self.register_buffer("projection", None if exact else torch.randn(width + classes, PROJECTED))
        self.discriminator = Discriminator(width * classes if exact else PROJECTED, setup.recipe.discriminator_width)

    def loss(self, step: Step) -> Tensor:
        return self.discriminator.loss(self._joint(step.source), self._joint(step.target), step.progress)

    def _joint(self, output: Output) -> Tensor:
        probabilities = output.logits.detach().softmax(dim=1)
        if self.projection is None:
            return outer_product(output.features, probabilities)
        return projected_product(output.features, probabilities, self.projection)
