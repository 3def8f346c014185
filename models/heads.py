"""The layers after the backbone: the end of the extractor G, and the classifier C."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from uda.models.added_classes import WithAddedClasses
from uda.models.confidence import Confidence
from uda.models.paper_networks import digits_classifier, signs_classifier, svhn_classifier

BOTTLENECK = 256


class Head(nn.Module):
    """Turns a backbone's embedding into the features g (`extract`), and g into logits (`classifier`)."""

    directions: Tensor

    def __init__(self, neck: nn.Module, width: int, classifier: nn.Module) -> None:
        super().__init__()
        self.neck, self.width, self.classifier = neck, width, classifier
        self.confidence: Confidence | None = None
        # LSD is averaged over these. They are stored so that an image scores the same wherever it is run.
        noise = torch.randn(8, width, generator=torch.Generator().manual_seed(0))
        self.register_buffer("directions", functional.normalize(noise))

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.BatchNorm1d) for layer in self.modules())

    def extract(self, embeddings: Tensor, *, source: bool = False) -> Tensor:
        """Only training says `source`. What is served treats every image as a target image."""
        features: Tensor = self.neck(embeddings)
        return features

    def add_classes(self, count: int, *, before_last: bool = False) -> None:
        """More outputs, which never win until they are trained: at the end, or before the last that was added."""
        if not count:
            return
        old = self.classifier
        if not isinstance(old, WithAddedClasses):
            self.classifier = WithAddedClasses(old, self.width, count).to(self.directions.device)
            return
        had = old.added.out_features
        self.classifier = WithAddedClasses(old.known, self.width, had + count).to(self.directions.device)
        self.classifier.copy_rows(old.added, [*range(had - 1), had - 1 + count * before_last])


class BottleneckHead(Head):
    """The default. Layer norm fixes the length of g, which makes LSD comparable between models."""

    centre: Tensor
    scale: Tensor
    shift: Tensor
    """How far the target's unit-length embeddings lie from the source's."""

    def __init__(self, embedding_width: int, classes: int) -> None:
        layers = nn.Dropout(0.3), nn.Linear(embedding_width, BOTTLENECK), nn.LayerNorm(BOTTLENECK), nn.ReLU()
        super().__init__(nn.Sequential(*layers), BOTTLENECK, nn.Linear(BOTTLENECK, classes))
        self.register_buffer("centre", torch.zeros(embedding_width))
        self.register_buffer("scale", torch.tensor(embedding_width**-0.5))
        self.register_buffer("shift", torch.zeros(embedding_width))

    def extract(self, embeddings: Tensor, *, source: bool = False) -> Tensor:
        values = functional.normalize(embeddings) - self.centre
        return super().extract(self._across_centre(values if source else values - self.shift) / self.scale)

    @torch.no_grad()
    def start_from(self, source: Tensor, templates: Tensor) -> None:
        """Standardise on the source's embeddings, and begin as the classifier that matches them to `templates`.

        Training from there carries over to a new domain better than training from random weights.
        """
        values = functional.normalize(source.to(self.centre))
        self.centre.copy_(values.mean(dim=0))
        self.scale.copy_((values - self.centre).square().mean().sqrt().clamp_min(1e-6))
        templates = self._across_centre(templates.to(self.centre))
        templates = templates / templates.norm(dim=1).mean().clamp_min(1e-12)
        classes = len(templates)
        if classes <= BOTTLENECK:  # each unit stands for one class
            code = functional.one_hot(torch.arange(BOTTLENECK) % classes).to(templates)
        else:
            code = functional.normalize(torch.randn(BOTTLENECK, classes)).to(templates)
        self.get_parameter("neck.1.weight").add_(3 * code @ templates)
        self.get_parameter("classifier.weight").add_((code.T - code.mean(dim=1)) * classes / BOTTLENECK)

    def start_afresh(self, shift: Tensor) -> None:
        """Take the target's `shift`, and forget the weights, which were fitted with no knowledge of it."""
        self.shift.copy_(shift)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.LayerNorm):
                layer.reset_parameters()

    def _across_centre(self, values: Tensor) -> Tensor:
        """Drop the direction of the source's mean. It is what a new domain shares least, so nothing may rest on it."""
        direction = functional.normalize(self.centre, dim=0)
        return values - (values * direction).sum(dim=1, keepdim=True) * direction


def batch_norm_head(embedding_width: int, classes: int) -> Head:
    """The bottleneck of DALN's protocol."""
    neck = nn.Sequential(nn.Linear(embedding_width, BOTTLENECK), nn.BatchNorm1d(BOTTLENECK), nn.ReLU())
    return Head(neck, BOTTLENECK, nn.Linear(BOTTLENECK, classes))


def wide_head(embedding_width: int, classes: int) -> Head:
    """MDD's: a bottleneck of 1,024 with dropout, and a classifier with a hidden layer."""
    neck = nn.Sequential(nn.Linear(embedding_width, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Dropout(0.5))
    return Head(neck, 1024, nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Dropout(0.5), nn.Linear(1024, classes)))


def direct_head(classifier: Callable[[int, int], nn.Module], embedding_width: int, classes: int) -> Head:
    """No neck: g is the backbone's own embedding, as in SRDA."""
    return Head(nn.Identity(), embedding_width, classifier(embedding_width, classes))


HEADS: dict[str, Callable[[int, int], Head]] = {
    "bottleneck": BottleneckHead,
    "batch-norm": batch_norm_head,
    "wide": wide_head,
    "linear": partial(direct_head, nn.Linear),
    "digits": partial(direct_head, digits_classifier),
    "svhn": partial(direct_head, svhn_classifier),
    "signs": partial(direct_head, signs_classifier),
}
