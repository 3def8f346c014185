import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
import torch

from uda.adapt import Trained, adapt, export, score, train
from uda.adapt.storage import onnx_file as exporting
from uda.images import InputError, Resize, RunError, decode
from uda.infer import Predictor
from uda.infer.session import Session
from uda.progress import SILENT

ROOT = Path(__file__).parents[2]


@pytest.fixture
def pixels(patterns):
    return np.stack([decode(file.read_bytes(), Resize(32)) for file in sorted(patterns.target.iterdir())])


@pytest.fixture
def copy(finished):
    return Path(shutil.copytree(finished.run, "copy", ignore=shutil.ignore_patterns("*.onnx")))


def test_the_graph_agrees_with_torch_and_with_lsd_worked_out_by_hand(finished, pixels):
    probabilities, lsd, *_ = Session(finished.onnx.read_bytes())(pixels).values()
    network = Trained.load(finished.run).network
    with torch.no_grad():
        features = network.tail().extract(network.prefix()(torch.from_numpy(pixels)))
        clean = network.head.classifier(features).softmax(1).numpy()
        pushed = [network.head.classifier(features + 0.5 * d / d.norm()).softmax(1) for d in network.head.directions]
    np.testing.assert_allclose(probabilities, clean, atol=1e-4)
    np.testing.assert_allclose(lsd, np.mean([-(clean * np.log(p.numpy())).sum(1) for p in pushed], axis=0), atol=1e-4)


def test_an_image_gets_the_same_answer_alone_and_in_any_batch(finished, pixels):
    session = Session(finished.onnx.read_bytes())
    together = session(pixels)
    for rows in ([7], [7, 3], list(range(44, -1, -2))):
        for part, whole in zip(session(pixels[rows]).values(), together.values(), strict=True):
            np.testing.assert_allclose(part, whole[rows], atol=1e-5)


def test_the_file_is_valid_and_names_no_path_of_this_machine(finished, patterns):
    onnx.checker.check_model(finished.onnx, full_check=True)
    content = finished.onnx.read_bytes()
    for path in (ROOT, sys.prefix, patterns.source, finished.run):
        assert str(path).encode() not in content


def test_the_docs_example_runs_in_a_bare_session(finished, patterns):
    [example] = re.findall(r"```python\n(import json\n.*?)```", (ROOT / "docs/deploying.md").read_text(), re.S)
    image = patterns.target / "rings-03.png"
    shutil.copy(finished.onnx, "model.onnx")
    shutil.copy(image, "photo.jpg")
    printed = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, check=True).stdout.split()
    [expected] = Predictor(finished.onnx).predict(image)
    assert printed[0] == expected.label
    assert [float(word) for word in printed[1:]] == pytest.approx([expected.confidence, expected.lsd], abs=1e-5)


def test_nothing_is_written_if_the_graph_disagrees_with_torch(copy, monkeypatch):
    convert = exporting.to_onnx

    def unfaithful(module, *arguments, **options):
        graph = convert(module, *arguments, **options)
        module.head.scale.mul_(0.01)
        module.head.centre.add_(1)
        return graph

    monkeypatch.setattr(exporting, "to_onnx", unfaithful)
    before = set(copy.iterdir())
    with pytest.raises(RunError, match="differs from torch"):
        export(copy)
    assert set(copy.iterdir()) == before


def test_a_run_exports_away_from_its_images_and_its_backbones_weights(copy, finished, patterns):
    record = json.loads((copy / "run.json").read_text())
    record["inputs"] |= {"source": ["/gone/a"], "target": ["/gone/b"], "backbone_weights": "/gone/c"}
    (copy / "run.json").write_text(json.dumps(record))
    exported = export(copy, "deep/moved.onnx")
    assert exported.checked_images == 0
    assert Predictor(exported.path).predict(patterns.target) == Predictor(finished.onnx).predict(patterns.target)


def test_a_run_and_its_file_score_alike(finished, patterns):
    [run], [file] = (score(model, patterns.target) for model in (finished.run, finished.onnx))
    assert file.lsd == pytest.approx(run.lsd, abs=0.02)
    assert run.lsd == pytest.approx(finished.result.lsd, abs=1e-4)
    assert run.estimated_accuracy.value == pytest.approx(finished.result.estimated_accuracy.value, abs=1e-4)
    assert file.estimated_accuracy.value == pytest.approx(run.estimated_accuracy.value, abs=0.05)
    assert run.lsd_fast_gradient > run.lsd
    assert file.lsd_fast_gradient is None


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("run.json", '{"format": 99}', "newer uda"),
        ("run.json", "{", "damaged"),
        ("model.safetensors", "short", "damaged"),
        ("statistics.safetensors", "", "damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(copy, file, content, message):
    (copy / file).write_text(content)
    with pytest.raises(InputError, match=message):
        export(copy)


@pytest.fixture
def unconverted(finished, monkeypatch):
    """Converting takes seconds, and is not what these test. Set `meanwhile` to something that happens during it."""
    hooks = {"meanwhile": lambda: None}

    def converted(*_):
        hooks["meanwhile"]()
        return finished.onnx.read_bytes(), 0.0

    monkeypatch.setattr("uda.adapt.api.export.converted", converted)
    return hooks


@pytest.mark.parametrize("out", ["mine.onnx", None])
@pytest.mark.parametrize("edited", [False, True])
def test_a_file_that_is_not_as_uda_left_it_needs_overwrite(copy, finished, unconverted, out, edited):
    path = export(copy, out).path
    model = onnx.load(path)
    model.metadata_props.add(key="approved by", value="me")
    path.write_bytes(mine := model.SerializeToString() if edited else b"another program's")
    with pytest.raises(InputError, match="--overwrite"):
        export(copy, out)
    assert path.read_bytes() == mine
    assert export(copy, out, overwrite=True).path.read_bytes() == finished.onnx.read_bytes()


def test_an_export_never_lands_in_the_run_that_replaced_its_own(copy, patterns, unconverted):
    unconverted["meanwhile"] = lambda: train(patterns.source, backbone="small-cnn", steps=1, out=copy, overwrite=True)
    with pytest.raises(RunError, match="replaced while"):
        export(copy)
    assert not [*copy.glob("*.onnx"), *copy.glob(".*"), *copy.glob("answers.*")]


def test_a_network_too_large_for_onnx_says_so_first_and_still_adapts(patterns, tiny_backbone, monkeypatch):
    monkeypatch.setattr("uda.adapt.onnx_export.size.MOST_WEIGHT_BYTES", 1000)
    monkeypatch.setattr("torch.onnx.export", None)
    reporter = mock.Mock(wraps=SILENT)
    run = adapt(patterns.source, patterns.target, steps=2, device="cpu", reporter=reporter, **tiny_backbone()).run
    assert sum("cannot be exported" in call.args[0] for call in reporter.note.mock_calls) == 1
    with pytest.raises(InputError, match="an ONNX file holds 2 GiB"):
        export(run)
