"""From JPEG files to results, in a plain PyTorch loop and then in uda. Each is warmed up first."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch

from uda.adapt.config.paper_recipes import DALN
from uda.adapt.data.features import collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.hardware.devices import training_on
from uda.adapt.methods import find_methods
from uda.adapt.training.loop import Trainer
from uda.images import Resize, open_images
from uda.models.architecture import Architecture
from uda.models.backbones import timm_model
from uda.models.network import Network
from uda.progress import SILENT

from ..speed.baselines import daln_in_pytorch as plain
from .workload import CLASSES, Workload


class Rates(NamedTuple):
    name: str
    plain: float
    ours: float


def timings(workload: Workload) -> Iterator[Rates]:
    size, device = workload.size, workload.device
    many = workload.folder("many", size.most_images)
    count, baseline = _plain_pass(workload, many)
    images = open_images(many, labels=False)

    frozen = FrozenPass(workload.frozen_network(), device, SILENT)
    collect(frozen(open_images(workload.few, labels=False)), "the images")
    started = time.perf_counter()
    collect(frozen(islice(images, count)), "the images")
    yield Rates(f"Frozen pass, {size.frozen_backbone}, {frozen.precision}", baseline, _rate(count, started))

    yield _fine_tuning(workload)

    if predictor := workload.predictor:
        started = time.perf_counter()
        deque(predictor.records(islice(images, count)), maxlen=0)
        yield Rates(f"Prediction, {predictor.metadata.precision}", baseline, _rate(count, started))


@torch.inference_mode()
def _plain_pass(workload: Workload, folder: Path) -> tuple[int, float]:
    size, device = workload.size, workload.device
    model = timm_model(size.frozen_backbone, size.image_size, 0).eval().to(device)
    model(torch.zeros(64, 3, size.image_size, size.image_size, device=device)).cpu()
    started, outputs = time.perf_counter(), []
    for batch, _ in plain.loader(plain.images(folder, size.image_size), 64, device.type):
        outputs.append(model(batch.to(device, non_blocking=True)))
        if time.perf_counter() - started > size.seconds:
            break
    count = len(torch.cat(outputs).cpu())
    return count, _rate(count, started)


def _fine_tuning(workload: Workload) -> Rates:
    """uda's time includes decoding both domains, which it does once. The plain loop decodes at every step."""
    size, device = workload.size, workload.device
    folders = [workload.folder(name, size.domain_images) for name in ("source", "target")]
    side = round(size.image_size / DALN.crop_fraction)
    model = plain.network(size.tuned_backbone, CLASSES, pretrained=False).to(device)
    with training_on(device, model):  # it too has cuDNN time its kernels, which the first step does
        loop = plain.train(model, folders, 100_000, size.batch_size, size.image_size)
        next(loop)
        started, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - started < size.seconds:
            next(loop)
            steps += 1
        loop.close()
    model.cpu()  # waits for what the device has queued
    count = 2 * size.batch_size * steps
    baseline = _rate(count, started)

    network = Network(Architecture(size.tuned_backbone, DALN.head, Resize(side), "all", DALN.crop_fraction), CLASSES)

    def fit(folders: list[Path], steps: int) -> None:
        read = FrozenPass(network, device, SILENT)
        source, target = (collect(read(open_images(folder, labels=True)), folder.name) for folder in folders)
        recipe = replace(DALN, steps=steps, batch_size=size.batch_size)
        Trainer(device).fit("Fine-tuning", network.tail(), recipe, source, target, find_methods("daln"))

    fit([workload.few] * 2, 1)
    started = time.perf_counter()
    fit(folders, steps)
    return Rates(f"`daln` recipe, {size.tuned_backbone}, {steps} steps", baseline, _rate(count, started))


def _rate(count: int, started: float) -> float:
    return count / (time.perf_counter() - started)
