"""A small shifted problem, tiny backbones that need no download, and one finished run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

CLASSES = ("across", "down", "rings")


def draw_pattern(name, random, shifted, size=32):
    rows, columns = np.mgrid[:size, :size] / size
    position = {"across": rows, "down": columns, "rings": np.hypot(rows - 0.5, columns - 0.5)}[name]
    wave = np.sin(position * random.uniform(14, 22) + random.uniform(0, 1))[..., None]
    colour, contrast = ((170, 120, 90), 55) if shifted else ((128, 128, 128), 110)
    pixels = np.array(colour) + contrast * wave + random.normal(0, 8, (size, size, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_patterns(folder, per_class, *, shifted, seed):
    random = np.random.default_rng(seed)
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
        for number in range(per_class):
            draw_pattern(name, random, shifted).save(folder / name / f"{name}-{number:02d}.png")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UDA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def private_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    """`source` and `labelled` have class folders. `target` is `labelled` with none."""
    root = tmp_path_factory.mktemp("patterns")
    labelled = write_patterns(root / "labelled", 15, shifted=True, seed=1)
    (root / "target").mkdir()
    for file in labelled.glob("*/*"):
        shutil.copy(file, root / "target")
    source = write_patterns(root / "source", 20, shifted=False, seed=0)
    return SimpleNamespace(source=source, target=root / "target", labelled=labelled)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """From one of timm's test architectures to the options that use it, with seeded random weights."""
    folder = tmp_path_factory.mktemp("weights")

    def options(name="test_vit"):
        import safetensors.torch
        import timm
        import torch

        path = folder / f"{name}.safetensors"
        if not path.exists():
            torch.manual_seed(0)
            model = timm.create_model(name, **({"img_size": 32} if "vit" in name else {}))
            safetensors.torch.save_file(model.state_dict(), path)
        return {"backbone": name, "backbone_weights": path, "image_size": 32}

    return options


@pytest.fixture(scope="session")
def finished(patterns, tiny_backbone, tmp_path_factory):
    """An adapted and exported run. Copy it before changing it."""
    from uda.adapt import adapt, export

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("finished"))
        result = adapt(patterns.source, patterns.target, out=Path("run").absolute(), steps=100, **tiny_backbone())
    return SimpleNamespace(result=result, run=result.run, onnx=export(result.run).path)


@pytest.fixture(scope="session")
def uda():
    """Run the real command line. Keywords become flags."""

    def run(*arguments, code=0, env=None, **flags):
        words = [word for name, value in flags.items() for word in (f"--{name.replace('_', '-')}", value)]
        command = [Path(sys.executable).with_name("uda"), *map(str, (*arguments, *words))]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=600)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stderr
        return done

    return run
