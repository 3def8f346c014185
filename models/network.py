"""A network as the engine sees it: a frozen prefix, then a trainable tail that ends in the classifier."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from uda.errors import InputError
from uda.models.added_classes import WithAddedClasses
from uda.models.architecture import Architecture, Depth
from uda.models.backbones import create_backbone
from uda.models.classifiers import OWN_HEAD, library_classifier, module_classifier
from uda.models.confidence import Confidence
from uda.models.heads import HEADS, Head
from uda.models.precision import half_type
from uda.models.small import Standardise
from uda.models.window import Window


def to_unit_range(images: Tensor) -> Tensor:
    """From (batch, height, width, 3) bytes to (batch, 3, height, width) floats between 0 and 1."""
    values = images.float().permute(0, 3, 1, 2) / 255  # in this order, since TensorRT takes bytes only into a Cast
    return values.contiguous() if values.is_mps else values  # several of MPS's kernels misread channels-last


class Prefix(nn.Sequential):
    """The frozen stages, which take decoded images."""

    def forward(self, images: Tensor) -> Tensor:
        result: Tensor = super().forward(to_unit_range(images))
        return result


class Tail(nn.Module):
    """What training updates: the rest of the extractor G (`extract`), and the classifier C."""

    def __init__(self, stages: list[nn.Module], head: Head, *, channels_last: bool = True) -> None:
        """Convolutions train faster with `channels_last`, which breaks a user's code that calls `view` on a map."""
        super().__init__()
        self.stages, self.head, self.channels_last = nn.Sequential(*stages), head, channels_last
        self.run_stages: Callable[[Tensor], Tensor] | None = None
        """Stands in for calling `stages`: to spread them over processes, say, or to run them compiled."""
        self._held = False

    @property
    def classifier(self) -> nn.Module:
        return self.head.classifier

    def training_type(self, device: torch.device) -> torch.dtype | None:
        """The half precision that the stages train in, if any."""
        if not len(self.stages):
            return None
        if device.type == "cpu":  # not a user's own modules, which may have met nothing but fp32 on a CPU
            return torch.bfloat16 if self.channels_last and torch.cpu._is_avx512_bf16_supported() else None
        return half_type(device)

    def embed(self, inputs: Tensor) -> Tensor:
        """The backbone's embedding, from the prefix's output."""
        half = self.training_type(inputs.device) if self.training else None
        if inputs.ndim == 4 and self.channels_last and not inputs.is_mps:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        with torch.autocast(inputs.device.type, half) if half else nullcontext():
            embeddings: Tensor = (self.run_stages or self.stages)(inputs)
        return embeddings.float()

    def extract(self, inputs: Tensor) -> Tensor:
        return self.head.extract(self.embed(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.extract(inputs))
        return logits

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in [self.classifier, *self.batch_norms()] if self._held else ():
            layer.eval()
        return self

    def hold(self, held: bool) -> None:
        """Keep C's weights, and all batch-norm statistics, as they are while the rest trains."""
        self._held = held
        trained = self.classifier.known if isinstance(self.classifier, WithAddedClasses) else self.classifier
        trained.requires_grad_(not held)

    def batch_norms(self) -> list[nn.modules.batchnorm._BatchNorm]:
        """Those of G."""
        layers = [*self.stages.modules(), *self.head.neck.modules()]
        return [layer for layer in layers if isinstance(layer, nn.modules.batchnorm._BatchNorm)]

    def snapshot(self) -> "Tail":
        return Tail(*copy.deepcopy((list(self.stages), self.head)), channels_last=self.channels_last).eval()

    @torch.no_grad()
    def count_classes(self) -> int:
        device = self.head.directions.device
        return int(self.classifier.eval()(torch.zeros(1, self.head.width, device=device)).shape[1])

    def extractor_parameters(self) -> list[nn.Parameter]:
        return [*self.stages.parameters(), *self.head.neck.parameters()]


class Network(nn.Module):
    """A backbone and a head. `prefix` and `tail` are views that share their weights.

    With the head `own`, `weights` are those of a whole classifier, or else `modules` are its two parts.
    """

    def __init__(
        self,
        architecture: Architecture,
        classes: int,
        *,
        pretrained: bool = False,
        weights: Path | None = None,
        modules: tuple[nn.Module, nn.Module] | None = None,
    ) -> None:
        super().__init__()
        name, side = architecture.backbone, round(architecture.resize.size * architecture.crop_fraction)
        self.architecture, self._channels_last = architecture, modules is None
        self.source_classes = classes = classes - architecture.added_classes
        if modules:
            self.backbone, self.head = module_classifier(*modules, side, classes)
        elif architecture.head == OWN_HEAD:
            plain = architecture.plain_head
            self.backbone, self.head, plain = library_classifier(name, side, classes, weights, plain_head=plain)
            self.architecture = replace(architecture, plain_head=plain)
        else:
            self.backbone = create_backbone(name, side, pretrained=pretrained, weights=weights)
            self.head = HEADS[architecture.head](self.backbone.width, classes)
        for layer in self.backbone.modules():
            if isinstance(layer, Standardise):
                layer.enabled = not architecture.resize.level_matters
        self.head.add_classes(architecture.added_classes)
        self.head.confidence = Confidence(self.backbone.width) if architecture.calibrated else None
        if side < architecture.resize.size:
            self.backbone.stages[0] = nn.Sequential(Window(side), self.backbone.stages[0]).eval()
        self.cut(architecture.tune)
        self.eval()

    def cut(self, tune: Depth) -> None:
        """Set where the prefix ends and the tail begins."""
        name, blocks = self.architecture.backbone, len(self.backbone.stages) - 1
        if isinstance(tune, int) and not blocks:
            raise InputError(f"{name} cannot be cut into blocks, so it trains whole or not at all. Use --tune all.")
        if isinstance(tune, int) and tune > blocks:
            raise InputError(f"--tune {tune} is more than the {blocks} blocks that {name} can be cut into. Use 'all'.")
        self.architecture = replace(self.architecture, tune=tune)
        self.frozen = 0 if tune == "all" else blocks + 1 - (0 if tune == "head" else tune)

    def take(self, tail: Tail) -> None:
        """Become the model of which `tail`, with any classes and confidence that it has gained, is a copy."""
        self.tail().stages.load_state_dict(tail.stages.state_dict())
        self.head, classifier = tail.head, tail.classifier
        added = classifier.added.out_features if isinstance(classifier, WithAddedClasses) else 0
        self.architecture = replace(self.architecture, added_classes=added, calibrated=bool(tail.head.confidence))

    def prefix(self) -> Prefix:
        return Prefix(*self.backbone.stages[: self.frozen]).eval()

    def tail(self) -> Tail:
        return Tail(self.backbone.stages[self.frozen :], self.head, channels_last=self._channels_last).eval()
