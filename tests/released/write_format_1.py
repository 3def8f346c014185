"""Write the format-1 fixtures. Run it with version 0.1.0 installed, in an empty folder.

The random backbones' weights take few distinct values, so that the archive compresses well.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

from uda.adapt import OwnModules, adapt

CLASSES = ("across", "down", "rings")


def draw(folder, count, colour, contrast, seed):
    random, (rows, columns) = np.random.default_rng(seed), np.mgrid[:32, :32] / 32
    for name, position in zip(CLASSES, (rows, columns, np.hypot(rows - 0.5, columns - 0.5)), strict=True):
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            wave = np.sin(position * random.uniform(14, 22) + random.uniform(0, 1))[..., None]
            pixels = np.array(colour) + contrast * wave + random.normal(0, 8, (32, 32, 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{folder}/{name}/{name}-{number}.png")


def save_coarsely(model, path):
    weights = model.state_dict()
    for name, values in weights.items():
        if values.ndim > 1 and values.std() > 0:
            weights[name] = (values / values.std()).round() * values.std()
    safetensors.torch.save_file(weights, path)


def uda(line):
    command = [sys.executable, "-m", "uda.cli", *line.split()]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


draw("source", 20, (128, 128, 128), 110, 0)
draw("target", 12, (170, 120, 90), 55, 1)
Path("deep").mkdir()  # 12-bit and narrow 16-bit images, whose scaling a stored model must keep
for file in sorted(Path("target").glob("*/*-[01].png")):
    grey = np.asarray(Image.open(file).convert("L")).astype(np.uint16)
    Image.fromarray(grey * 16 if file.stem.endswith("0") else 29_000 + 4 * grey).save(f"deep/{file.name}")

torch.manual_seed(0)
save_coarsely(timm.create_model("test_vit", img_size=32), "vit.safetensors")
mine = timm.create_model("test_resnet", num_classes=3)
files = sorted(Path("source").glob("*/*"))
pixels = torch.stack([torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1) for file in files]) / 127.5 - 1
optimiser = torch.optim.Adam(mine.parameters(), 3e-3)
for _ in range(60):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(mine(pixels), torch.arange(3).repeat_interleave(20)).backward()
    optimiser.step()
save_coarsely(mine, "mine.safetensors")
Path("classes.txt").write_text("\n".join(CLASSES))
own = "--backbone test_resnet --weights mine.safetensors --classes classes.txt --image-size 32 --mean 0.5 --std 0.5"
both = "--source source --target target"
uda(f"adapt {both} --backbone test_vit --backbone-weights vit.safetensors --image-size 32 --steps 100 --out frozen")
uda(f"adapt {both} --backbone digits-cnn --image-size 16 --steps 100 --out trained")
uda("train --source source --backbone small-cnn --image-size 16 --steps 60 --out unadapted")
uda(f"adapt --target target {own} --tune 1 --steps 5 --out own")
layers = torch.nn.Conv2d(3, 8, 5, 2), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten()
modules = OwnModules(
    torch.nn.Sequential(*layers), torch.nn.Linear(32, 3), classes=CLASSES, image_size=32, mean=[0.5], std=[0.5]
)
adapt("source", "target", model=modules, out="modules", config={"steps": 100, "learning_rate": 0.01})
for run, precisions in {"frozen": ("int8", "fp32"), "trained": ("fp32", "int8"), "own": ("int8", "fp32")}.items():
    for precision in precisions:
        uda(f"export --model {run} --precision {precision}")

answers = {}
for model in ["frozen", "trained", "unadapted", "own", "modules", *map(str, sorted(Path().glob("*/model*.onnx")))]:
    answers[model] = {
        "predict": uda(f"predict target deep --model {model}"),
        "evaluate": json.loads(uda(f"evaluate target --model {model} --json")),
        "score": json.loads(uda(f"score --target target --model {model} --json"))["models"][0],
    }
Path("answers.json").write_text(json.dumps(answers, indent=1))
for file in ("unadapted/model.onnx", "vit.safetensors", "mine.safetensors", "classes.txt"):
    Path(file).unlink()
shutil.rmtree("runs")
