"""What a model makes of the first images of each side, within a fixed amount of arithmetic.

The counts follow from the network's size and never from a clock, so the same run gives the same report.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from uda.adapt.data.features import Features
from uda.adapt.hardware.devices import own_generators
from uda.adapt.storage.trained import readout
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.label_free.statistics import Floats
from uda.models.network import Tail

MAP_POINTS = 250
"""For each side."""
BACKBONE_WORK, HEAD_WORK = 200e9, 40e9
"""In floating-point operations, for all the models together. One image through ResNet-50 at 224 px takes 8e9."""
_ACCELERATOR_FACTOR = 20


@dataclass(frozen=True)
class Reading:
    """A row for each of a domain's first images. A side that the run lacks has no rows."""

    source_features: Floats
    target_features: Floats
    probabilities: Floats
    lsd: Floats
    """These two are for the target."""


@torch.no_grad()
def read(
    models: Mapping[str, Tail],
    source: Features | None,
    target: Features | None,
    known: Mapping[str, Tensor],
    epsilon: float,
    device: torch.device,
) -> dict[str, Reading]:
    """Each model's reading of the same images. `known` has, for some, the embeddings of the target's first images."""
    with _undisturbed(nn.ModuleList(models.values()), device):
        model, example = next(iter(models.values())), next(filter(None, (target, source)))
        per_image, embedding = _work(lambda: model.embed(example.take(torch.arange(1), device)))
        per_readout, _ = _work(lambda: readout(model.head, embedding, epsilon).lsd)
        scale = 1 if device.type == "cpu" else _ACCELERATOR_FACTOR
        passes = len(models) * bool(source) + len(models.keys() - known.keys()) * bool(target)
        embedded = int(scale * BACKBONE_WORK / max(1, passes * per_image))

        counts = [len(known[key]) if key in known else max(1, embedded) for key in models]
        affordable = max(MAP_POINTS, int(HEAD_WORK / (len(models) * per_readout)))
        targets = min(len(target), MOST_IMAGES, affordable, *counts) if target else 0
        sources = min(len(source), MAP_POINTS, max(embedded, 0 if target else 1)) if source else 0

        def first(domain: Features | None, count: int, model: Tail) -> Tensor:
            return domain.subset(torch.arange(count)).embeddings(model, device) if domain and count else embedding[:0]

        return {
            key: _reading(
                model,
                first(source, sources, model).to(device),
                (known[key][:targets] if key in known else first(target, targets, model)).to(device),
                epsilon,
            )
            for key, model in models.items()
        }


def _reading(model: Tail, source: Tensor, target: Tensor, epsilon: float) -> Reading:
    def features(embeddings: Tensor, *, source: bool) -> Floats:
        if not len(embeddings):
            return np.zeros((0, model.head.width), np.float32)
        return model.head.extract(embeddings[:MAP_POINTS], source=source).cpu().numpy()

    outputs = [(o.probabilities, o.lsd) for o in (readout(model.head, b, epsilon) for b in target.split(64) if len(b))]
    probabilities, lsd = [torch.cat(part).cpu().numpy() for part in zip(*outputs, strict=True)] or [np.zeros(0)] * 2
    return Reading(features(source, source=True), features(target, source=False), probabilities, lsd)


def _work(run: Callable[[], Tensor]) -> tuple[int, Tensor]:
    """The operations in `run`'s matrix products and convolutions, and what it returns."""
    with FlopCounterMode(display=False) as counter:
        result = run()
    return max(1, counter.get_total_flops()), result


@contextmanager
def _undisturbed(models: nn.Module, device: torch.device) -> Iterator[None]:
    """Evaluation mode, so that no running statistic moves, and random generators that are put back."""
    modes = [(module, module.training) for module in models.modules()]
    try:
        with own_generators(device):
            models.eval().to(device)
            yield
    finally:
        for module, training in modes:
            module.training = training
