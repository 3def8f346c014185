"""The same work on the device and on the CPU."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from uda.adapt.config.paper_recipes import DALN
from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.methods import find_methods
from uda.adapt.training.loop import Trainer
from uda.images import Resize, decode, open_images
from uda.infer import Predictor
from uda.models.architecture import Architecture
from uda.models.network import Network, Tail
from uda.progress import SILENT

from .workload import CLASSES, Workload

CPU = torch.device("cpu")
# The others draw noise from the device's own generator, so their steps differ by design.
_METHODS = ("daln", "dann", "cdan", "mdd", "mcc", "mcd", "srda-f")


class Check(NamedTuple):
    name: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit


def checks(workload: Workload) -> Iterator[Check]:
    """The limits leave room for half precision where it is used. A wrong kernel or layout errs by about 1."""
    network, images, device = workload.frozen_network(), open_images(workload.few, labels=True), workload.device
    with torch.no_grad():
        pixels = np.stack([decode(image.read(), network.architecture.resize) for image in images])
        exact = network.prefix()(torch.from_numpy(pixels))
    features = collect(FrozenPass(network, device, SILENT)(images), "the images")
    mean = exact.mean(dim=0)  # an untrained network's output is mostly that, whatever the image
    yield Check("Frozen features, against fp32", _error(features.store - mean, exact - mean), 0.15)

    for method in _METHODS:
        ours, theirs = (_update(network.tail(), method, features, where) for where in (device, CPU))
        yield Check(f"Two steps of `{method}` on a head", _error(ours, theirs), 0.02)

    small = Network(Architecture("small-cnn", "linear", Resize(32), "all"), CLASSES)
    decoded = collect(FrozenPass(small, CPU, SILENT)(images), "the images")
    ours, theirs = (_update(small.tail(), "daln", decoded, where) for where in (device, CPU))
    yield Check("Two steps of a network with batch norm", _error(ours, theirs), 0.35)

    if predictor := workload.predictor:
        ours, theirs = (
            torch.tensor(np.stack([record.outputs.probabilities for record in one.records(images)]))
            for one in (predictor, Predictor(predictor.path, device="cpu"))
        )
        yield Check("An exported file's probabilities", _error(ours, theirs), 0.02)


def _update(model: Tail, method: str, images: Features, device: torch.device) -> Tensor:
    """How far each weight moves. Batches are drawn on the CPU, so they are the same on every device."""
    recipe = replace(DALN, steps=2, batch_size=16, learning_rate=1e-4, backbone_rate=1.0, discriminator_width=64)
    trained = copy.deepcopy(model)
    Trainer(device).fit(method, trained, recipe, images, images, find_methods(method))
    before, after = (
        parameters_to_vector(w.detach().cpu().contiguous() for w in m.parameters()) for m in (model, trained)
    )
    return after - before


def _error(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).norm() / theirs.norm())
