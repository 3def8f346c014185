"""A network as the engine sees it: a frozen prefix, then a trainable tail that ends in the classifier."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from ..images import InputError, Resize
from .backbones import create_backbone
from .heads import HEADS, Head
from .window import Window

Depth = Literal["head", "all"] | int
"""How much of the backbone trains: none of it, all of it, or that many of its last blocks."""


@dataclass(frozen=True)
class Architecture:
    """All that is needed, beside the number of classes, to rebuild a network for its saved weights."""

    backbone: str
    head: str
    resize: Resize
    tune: Depth
    crop_fraction: float = 1.0
    """The backbone sees a window of this share of the resized image's side."""


def to_unit_range(images: Tensor) -> Tensor:
    """From (batch, height, width, 3) bytes to (batch, 3, height, width) floats between 0 and 1."""
    return images.permute(0, 3, 1, 2).float() / 255


class Prefix(nn.Sequential):
    """The frozen stages, which take decoded images."""

    def forward(self, images: Tensor) -> Tensor:
        result: Tensor = super().forward(to_unit_range(images))
        return result


class Tail(nn.Module):
    """What training updates: the rest of the extractor G (`extract`), and the classifier C."""

    def __init__(self, stages: list[nn.Module], head: Head) -> None:
        super().__init__()
        self.stages, self.head = nn.Sequential(*stages), head

    @property
    def classifier(self) -> nn.Module:
        return self.head.classifier

    def embed(self, inputs: Tensor) -> Tensor:
        """The backbone's embedding, from the prefix's output."""
        half = self.training and inputs.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        if inputs.ndim == 4:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.bfloat16, enabled=half):
            embeddings: Tensor = self.stages(inputs)
        return embeddings.float()

    def extract(self, inputs: Tensor) -> Tensor:
        return self.head.extract(self.embed(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.extract(inputs))
        return logits

    def extractor_parameters(self) -> list[nn.Parameter]:
        return [*self.stages.parameters(), *self.head.neck.parameters()]


class Network(nn.Module):
    """A backbone and a head. `prefix` and `tail` are views that share their weights."""

    def __init__(
        self, architecture: Architecture, classes: int, *, pretrained: bool = False, weights: Path | None = None
    ) -> None:
        super().__init__()
        name, tune = architecture.backbone, architecture.tune
        self.architecture = architecture
        side = round(architecture.resize.size * architecture.crop_fraction)
        self.backbone = create_backbone(name, side, pretrained=pretrained, weights=weights)
        if side < architecture.resize.size:
            self.backbone.stages[0] = nn.Sequential(Window(side), self.backbone.stages[0]).eval()
        self.head = HEADS[architecture.head](self.backbone.width, classes)
        blocks = len(self.backbone.stages) - 1
        if isinstance(tune, int) and tune > blocks:
            raise InputError(f"--tune {tune} is more than the {blocks} blocks that {name} can be cut into. Use 'all'.")
        self.frozen = 0 if tune == "all" else blocks + 1 - (0 if tune == "head" else tune)
        self.eval()

    def prefix(self) -> Prefix:
        return Prefix(*self.backbone.stages[: self.frozen]).eval()

    def tail(self) -> Tail:
        return Tail(self.backbone.stages[self.frozen :], self.head).eval()
