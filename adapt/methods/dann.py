"""DANN: make features from which a discriminator cannot tell the domains apart (Ganin et al. 2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from uda.adapt.methods.base import Method, Setup, Step
from uda.adapt.methods.reversal import reversal_weight, reverse_gradient


def domain_cross_entropy(source: Tensor, target: Tensor) -> Tensor:
    """The mean of -log sigmoid(source) and of -log(1 - sigmoid(target)), for two (batch, 1) tensors of logits."""
    return (functional.softplus(-source).mean() + functional.softplus(target).mean()) / 2


class Discriminator(nn.Sequential):
    """Two hidden layers, which say whether an image is from the source."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(
            *(nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Linear(width, 1),
        )

    def loss(self, source: Tensor, target: Tensor, progress: float) -> Tensor:
        """Its own cross-entropy on two (batch, inputs) tensors. Whatever made them gets the reversed gradient."""
        # One batch, or batch norm would remove the very difference that is being looked for.
        logits = self(reverse_gradient(torch.cat([source, target]), reversal_weight(progress)))
        return domain_cross_entropy(*logits.tensor_split([len(source)]))


class Dann(Method):
    needs_extractor = needs_source = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.discriminator = Discriminator(setup.model.head.width, setup.recipe.discriminator_width)

    def loss(self, step: Step) -> Tensor:
        return self.discriminator.loss(step.source.features, step.target.features, step.progress)
