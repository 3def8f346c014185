"""What the commands make of deep images, of a table of ids, and of files that they cannot read."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from uda.adapt import evaluate, export, score, train


def test_a_model_tells_classes_that_differ_only_in_level():
    random = np.random.default_rng(0)
    for name, level in (("cold", 1000), ("hot", 4000)):
        for split, count in (("train", 16), ("test", 4)):
            Path(split, name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(random.integers(level, size=(16, 16), dtype=np.uint16)).save(
                    f"{split}/{name}/{number}.png"
                )
    run = train("train", backbone="small-cnn", image_size=16, steps=40).run
    assert evaluate("test", export(run, "model.onnx", precision="fp32").path).accuracy == 1


def test_every_command_takes_an_image_root_and_counts_unread_files(uda, patterns, finished):
    shutil.copytree(patterns.source, "parts")
    rows = [f"{file.stem},{file.parent.name}" for file in sorted(Path("parts").glob("*/*"))]
    Path("train.csv").write_text("\n".join(["id,label", *rows]))
    Path("parts/rings/scan.dcm").write_bytes(b"DICM")
    small = {"backbone": "small-cnn", "image_size": 16, "steps": 2}
    adapted = uda("adapt", source="train.csv", image_root="parts", target="parts", out="run", **small)
    stored = json.loads(Path("run/run.json").read_text())["inputs"]["options"]
    assert stored["image_root"] == str(Path("parts").resolve())
    assert f"Source: {len(rows)} images" in adapted.stderr
    assert "1 file (.dcm)" in adapted.stderr
    assert json.loads(Path("run/run.json").read_text())["result"]["unread"] == {".dcm": 1}
    assert evaluate("parts", finished.onnx).unread == score(finished.onnx, "parts")[0].unread == {".dcm": 1}
    for words in (["predict"], ["evaluate"], ["sample"], ["score", "--target"]):
        done = uda(*words, "parts", *words[1:], "train.csv", image_root="parts", model=finished.onnx)
        assert "1 file (.dcm)" in done.stderr
