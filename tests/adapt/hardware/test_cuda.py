"""What only a GPU can show."""

from dataclasses import replace

import pytest
import torch

from uda.adapt import adapt, evaluate
from uda.adapt.config.paper_recipes import DALN
from uda.adapt.data.features import Features
from uda.adapt.methods import Setup, find_methods
from uda.adapt.training.batches import Batches
from uda.adapt.training.loop import make_optimiser, take_step
from uda.images import Resize
from uda.models.architecture import Architecture
from uda.models.network import Network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("method", ["daln", "srda-g", "srda-v", "mcc+nwd"])
def test_a_step_never_waits_for_the_gpu(method):
    device, recipe = torch.device("cuda"), replace(DALN, method=method, augment="jitter")
    model = Network(Architecture("test_resnet", "batch-norm", Resize(64), "all", 0.875), 3).tail().to(device).train()
    pixels = torch.randint(256, (40, 64, 64, 3), dtype=torch.uint8)
    images = Features(pixels, torch.arange(40), torch.arange(40) % 3, classes=list("abc"))
    methods = [factory(Setup(recipe, model, 3)) for factory in find_methods(method)]
    draw, optimiser = Batches(model, recipe, images, images, device), make_optimiser(model, methods, recipe)
    assert draw.source.store.is_cuda
    take_step(draw(0.5, with_target=True), methods, optimiser, 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = take_step(draw(0.5, with_target=True), methods, optimiser, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for loss in losses.values())


@pytest.mark.parametrize("compiled", [False, True])
def test_a_network_trained_on_cuda_is_accurate_on_the_cpu(compiled, patterns):
    options = {"backbone": "small-cnn", "steps": 60, "batch_size": 16, "config": {"compile": compiled}}
    run = adapt(patterns.source, patterns.target, device="cuda", **options).run
    assert evaluate(patterns.labelled, run, device="cpu").accuracy > 0.9
