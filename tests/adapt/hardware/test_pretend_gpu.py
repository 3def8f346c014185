"""The whole product as CUDA and as MPS. This shows where tensors are, and nothing of a real GPU's kernels or speed."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from uda.adapt import OwnModules, Trained, adapt, distil, export, score, train
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.distillation import ladder
from uda.adapt.methods import METHODS
from uda.adapt.training import loop
from uda.images import open_images
from uda.progress import SILENT

EVERY_METHOD = "+".join(METHODS)
SHORT = {"steps": 2, "batch_size": 4}
AT_ONCE = {"ramp_start": 0.0, "ramp_end": 0.0}
on_both = pytest.mark.parametrize("kind", ["cuda", "mps"])


@on_both
@pytest.mark.parametrize(
    ("backbone", "tune", "guard"), [("test_vit", "head", True), ("test_vit", 1, True), ("test_resnet", "all", False)]
)
def test_every_method_adapts_and_scores_at_every_depth(kind, backbone, tune, guard, pretend, patterns, tiny_backbone):
    options = SHORT | tiny_backbone(backbone) | {"tune": tune, "config": AT_ONCE | {"guard": guard}}
    with pretend(kind) as gpu:
        run = adapt(patterns.source, patterns.target, EVERY_METHOD, **options).run
        assert gpu.results["cross_entropy", torch.float32]
        gpu.results.clear()
        [there] = score(run)
        assert gpu.results["softmax", torch.float32]
    assert any(steps[-1]["target_loss"] for steps in json.loads((run / "history.json").read_text()).values())
    if tune == "all":  # a frozen part would first have to be converted for the CPU
        assert score(run, device="cpu")[0].lsd == pytest.approx(there.lsd, rel=1e-4)


@on_both
@pytest.mark.parametrize("case", ["labels", "unknown", "labels, tuned", "no source", "no source, tuned", "daln"])
def test_every_kind_of_run(kind, case, pretend, patterns, tiny_backbone, finished):
    files = sorted(patterns.labelled.glob("*/*-0[01].png"))
    Path("labels.csv").write_text("file,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
    Path("new.csv").write_text(f"file,label\n{patterns.target / 'rings-09.png'},dots\n")
    with pretend(kind) as gpu:
        options = {
            "labels": lambda: (
                {"labels": ["labels.csv", "new.csv"], "new_classes": ["dots"], "unknown": True} | tiny_backbone()
            ),
            "unknown": lambda: {"unknown": True} | tiny_backbone(),
            "labels, tuned": lambda: {"labels": "labels.csv", "class_mix": "even", "backbone": "small-cnn"},
            "no source": lambda: {"source": None, "model": finished.run},
            "no source, tuned": lambda: {
                "source": None,
                "model": train(patterns.source, backbone="small-cnn", **SHORT).run,
            },
            "daln": lambda: {"recipe": "daln"} | tiny_backbone("test_resnet"),
        }[case]()
        gpu.results.clear()
        result = adapt(**{"source": patterns.source, "target": patterns.target} | SHORT | options)
    assert gpu.results["log_softmax", torch.float32] + gpu.results["cross_entropy", torch.float32]
    assert bool(result.labels) == ("labels" in case)


@on_both
def test_what_trained_there_exports(kind, pretend, patterns):
    with pretend(kind):
        run = adapt(patterns.source, patterns.target, backbone="small-cnn", image_size=16, **SHORT).run
        assert export(run).path.is_file()


@on_both
@pytest.mark.parametrize("frozen", [True, False])
def test_a_student_is_taught_there_and_exports(kind, frozen, pretend, finished, tiny_backbone, monkeypatch):
    for name in ("_FROZEN", "_FROM_SCRATCH"):
        monkeypatch.setattr(ladder, name, replace(getattr(ladder, name), **SHORT))
    options = tiny_backbone("test_resnet") if frozen else {"backbone": "small-cnn", "image_size": 16}
    with pretend(kind) as gpu:
        result = distil(finished.run, max_loss=1, **options)
    assert gpu.results["kl_div", torch.float32] and result.exported.is_file()


def test_the_users_modules_are_converted_within_the_run_and_stay_where_they_were(pretend, patterns):
    extractor = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    own = OwnModules(
        extractor, nn.Linear(4, 3), classes=["across", "down", "rings"], image_size=32, mean=[0.5], std=[0.5]
    )
    with pretend("cuda"):
        run = adapt(patterns.source, patterns.target, model=own, **SHORT).run
        assert export(run, "own.onnx").path.is_file()
        assert all(weight.is_cpu for weight in extractor.parameters())


@pytest.mark.parametrize(("capability", "half"), [((8, 6), torch.bfloat16), ((7, 5), torch.float16)])
def test_cuda_computes_in_the_half_precision_that_it_has(capability, half, pretend, patterns, tiny_backbone):
    with pretend("cuda", capability) as gpu:
        run = adapt(patterns.source, patterns.target, "srda-f-image+mcd", tune=1, **SHORT, **tiny_backbone()).run
    assert gpu.results["conv2d", half] and gpu.results["linear", half] and not gpu.results["conv2d", torch.float32] > 1
    start = safetensors.torch.load_file(tiny_backbone()["backbone_weights"])["blocks.5.mlp.fc2.weight"]
    assert not torch.equal(Trained.load(run).network.backbone.model.blocks[5].mlp.fc2.weight, start)


def test_an_image_that_overflows_fp16_is_embedded_in_fp32(pretend, patterns, finished):
    def features(capability):
        network = Trained.load(finished.run).network
        network.backbone.model.patch_embed.proj.weight.data *= 1e6
        with pretend("cuda", capability):
            frozen = FrozenPass(network, torch.device("cuda"), SILENT)
            return np.stack([record.outputs for record in frozen(open_images(patterns.target, labels=False))])

    np.testing.assert_array_equal(features((7, 5)), features((6, 1)))


@pytest.mark.parametrize(("kind", "capability"), [("cuda", (7, 5)), ("mps", None)])
def test_a_resumed_run_is_the_unbroken_one(kind, capability, pretend, patterns, monkeypatch):
    steps, take_step = [], loop.take_step

    def interrupted_once(*arguments):
        steps.append(arguments[0].progress)
        if len(steps) == 11:
            raise KeyboardInterrupt
        return take_step(*arguments)

    monkeypatch.setattr(loop, "take_step", interrupted_once)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    options = {"backbone": "small-cnn", "image_size": 16, "steps": 12, "batch_size": 2}
    with pretend(kind, capability):
        with pytest.raises(KeyboardInterrupt):
            train(patterns.source, **options)
        runs = train(resume=True).run, train(patterns.source, **options).run
    assert steps[11:14] == [10 / 12, 11 / 12, 0]
    assert len({(run / "model.safetensors").read_bytes() for run in runs}) == 1


@on_both
@pytest.mark.parametrize(
    "move", ["uda.adapt.training.batches.send", "uda.models.network.Prefix.to", "torch.nn.ModuleList.to"]
)
def test_a_move_to_the_device_that_is_left_out_is_caught(
    kind, move, pretend, wrong_device, patterns, tiny_backbone, monkeypatch
):
    monkeypatch.setattr(move, lambda values, device: values)
    with pretend(kind), pytest.raises(wrong_device, match="both"):
        adapt(patterns.source, patterns.target, "dann", **SHORT, **tiny_backbone())
