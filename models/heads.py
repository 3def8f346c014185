"""The layers after the backbone: the end of the extractor G, and the classifier C."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from .paper_networks import digits_classifier, signs_classifier, svhn_classifier

BOTTLENECK = 256


class Head(nn.Module):
    """Turns a backbone's embedding into the features g (`extract`), and g into logits (`classifier`)."""

    centre: Tensor
    scale: Tensor
    shift: Tensor
    directions: Tensor

    def __init__(self, embedding_width: int, neck: nn.Module, width: int, classifier: nn.Module) -> None:
        super().__init__()
        self.neck, self.width, self.classifier = neck, width, classifier
        self.register_buffer("centre", torch.zeros(embedding_width))
        self.register_buffer("scale", torch.ones(()))
        # How far the target's embeddings lie from the source's. Training moves source images by it, so the
        # served function is the same for every image.
        self.register_buffer("shift", torch.zeros(embedding_width))
        # LSD is averaged over these. They are stored so that an image scores the same wherever it is run.
        noise = torch.randn(8, width, generator=torch.Generator().manual_seed(0))
        self.register_buffer("directions", nn.functional.normalize(noise))

    def extract(self, embeddings: Tensor) -> Tensor:
        features: Tensor = self.neck((embeddings - self.centre - self.shift) / self.scale)
        return features

    def standardise(self, source: Tensor) -> None:
        """Centre on the source's embeddings and give them unit spread, with one scale for all dimensions."""
        self.centre.copy_(source.mean(dim=0))
        self.scale.copy_((source - self.centre).square().mean().sqrt().clamp_min(1e-6))


def bottleneck_head(embedding_width: int, classes: int) -> Head:
    """The default. Layer norm fixes the length of g, which makes LSD comparable between models."""
    neck = nn.Sequential(nn.Dropout(0.3), nn.Linear(embedding_width, BOTTLENECK), nn.LayerNorm(BOTTLENECK), nn.ReLU())
    return Head(embedding_width, neck, BOTTLENECK, nn.Linear(BOTTLENECK, classes))


def batch_norm_head(embedding_width: int, classes: int) -> Head:
    """The bottleneck of DALN's protocol."""
    neck = nn.Sequential(nn.Linear(embedding_width, BOTTLENECK), nn.BatchNorm1d(BOTTLENECK), nn.ReLU())
    return Head(embedding_width, neck, BOTTLENECK, nn.Linear(BOTTLENECK, classes))


def direct_head(classifier: Callable[[int, int], nn.Module], embedding_width: int, classes: int) -> Head:
    """No neck: g is the backbone's own embedding, as in SRDA."""
    return Head(embedding_width, nn.Identity(), embedding_width, classifier(embedding_width, classes))


HEADS: dict[str, Callable[[int, int], Head]] = {
    "bottleneck": bottleneck_head,
    "batch-norm": batch_norm_head,
    "linear": partial(direct_head, nn.Linear),
    "digits": partial(direct_head, digits_classifier),
    "svhn": partial(direct_head, svhn_classifier),
    "signs": partial(direct_head, signs_classifier),
}
