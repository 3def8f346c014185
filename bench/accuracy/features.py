"""The default backbone's cached features, for the baselines that work on them directly."""

from functools import cache
from pathlib import Path

import torch

from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.images import Resize, open_images
from uda.models.architecture import Architecture
from uda.models.backbones import DEFAULT_BACKBONE, DEFAULT_IMAGE_SIZE
from uda.models.network import Network
from uda.progress import SILENT

CPU = torch.device("cpu")


@cache
def _frozen_pass() -> FrozenPass:
    architecture = Architecture(DEFAULT_BACKBONE, "bottleneck", Resize(DEFAULT_IMAGE_SIZE), "head")
    return FrozenPass(Network(architecture, 2, pretrained=True), CPU, SILENT)


@cache
def labelled(folder: Path) -> Features:
    return collect(_frozen_pass()(open_images(folder, labels=True)), str(folder))


def accuracy(predicted: list[int], source: Features, target: Features) -> float:
    """By class name, since a target may lack some classes."""
    pairs = zip(predicted, target.labels.tolist(), strict=True)
    return sum(source.classes[ours] == target.classes[theirs] for ours, theirs in pairs) / len(target)
