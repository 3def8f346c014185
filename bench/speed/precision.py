"""Each reduced precision against fp32, on one thread: time for an image, and how far the answers move."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx

from uda.adapt import export, train
from uda.adapt.onnx_export import int8
from uda.adapt.onnx_export.calibration import Images
from uda.adapt.onnx_export.fp16 import HalfPrecision
from uda.adapt.onnx_export.layers import find_layers
from uda.adapt.onnx_export.reduced_precision import compare
from uda.images import Resize, decode
from uda.infer.session import Session

from .rows import DINO, RESNET18

CALIBRATION_IMAGES, CHECKED_IMAGES = 32, 64


def graphs(exact: bytes, calibration: Images) -> Iterator[tuple[str, bytes]]:
    """Every layer that can be is narrowed: export's search for sensitive ones is left out."""
    yield "fp32", exact
    fixed, half = int8.FixedScales(exact, calibration), HalfPrecision(exact, calibration)
    yield "int8", fixed(fixed.parts)
    layers = find_layers(onnx.load_from_string(exact).graph)
    if any(layer.is_convolution and layer.node.name in fixed.parts for layer in layers):
        with patch.object(int8, "round_kernels", lambda weight: weight):
            yield "int8, with onnxruntime's own rounding", fixed(fixed.parts)
    else:
        yield "int8, as in the frozen pass", int8.with_scales_from_the_image(exact, "embedding", reduce_range=False)
    yield "fp16", half(half.parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speed.precision", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds office31/<domain>/<class>/<image>")
    parser.add_argument("--backbones", nargs="+", default=[DINO, RESNET18])
    options = parser.parse_args()

    office = options.data.absolute() / "office31"
    files = sorted((office / "webcam").glob("*/*"))
    chosen = np.random.default_rng(0).permutation(len(files))[: CALIBRATION_IMAGES + CHECKED_IMAGES]
    images = [decode(files[index].read_bytes(), Resize(224)) for index in chosen]
    print("| Backbone | Precision | ms | MB | `agreement` | `expected_loss` | `drift` |\n" + "|---" * 7 + "|")
    for backbone in options.backbones:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            exact = export(train(office / "dslr", backbone=backbone).run).path.read_bytes()
        answers = {}
        for name, content in graphs(exact, images[:CALIBRATION_IMAGES]):
            session, started = Session(content, "cpu"), time.process_time()
            answers[name] = np.concatenate([session(one[None])["probabilities"] for one in images[CALIBRATION_IMAGES:]])
            cost = f"{1000 * (time.process_time() - started) / CHECKED_IMAGES:.1f} | {len(content) / 1e6:.0f}"
            found = compare(answers[name], answers["fp32"], 0)
            fidelity = f"{found.agreement:.1%} | {100 * found.expected_loss:.2f} | {found.drift:.1%}"
            print(f"| {backbone} | {name} | {cost} | {fidelity} |", flush=True)


if __name__ == "__main__":
    main()
