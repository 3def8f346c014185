"""`predict` and `evaluate` on a run with no exported file."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from uda.adapt import adapt, evaluate, export, predict
from uda.adapt.storage.answering import close_calls
from uda.images import InputError

WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, timm=None); from uda.cli.main import main; main()"


@pytest.fixture
def run(finished):
    return Path(shutil.copytree(finished.run, "run", ignore=shutil.ignore_patterns("*.onnx")))


def predicted(images, model):
    predict(images, model, "out.csv")
    return list(csv.DictReader(Path("out.csv").read_text().splitlines()))


def assert_alike(ours, theirs, tolerance):
    for our, their in zip(ours, theirs, strict=True):
        assert (our["file"], our["label"], our["error"]) == (their["file"], their["label"], their["error"])
        for column in ("confidence", "lsd"):
            assert float(our[column] or 0) == pytest.approx(float(their[column] or 0), abs=tolerance)


def test_its_own_target_needs_no_torch_and_exports_nothing(run, finished, patterns):
    def uda(*arguments):
        command = [sys.executable, "-c", WITHOUT_TORCH, *arguments, "--model", run]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, "cached features" in done.stderr) == (0, True), done.stderr
        return done.stdout

    before = set(run.iterdir())
    rows, result = list(csv.DictReader(uda("predict").splitlines())), uda("evaluate", patterns.labelled, "--json")
    assert set(run.iterdir()) == before
    exported = predicted(patterns.target, finished.onnx)
    assert sum(row["label"] != other["label"] for row, other in zip(rows, exported, strict=True)) <= 1
    assert json.loads(result)["accuracy"] == sum(Path(row["file"]).name.startswith(row["label"]) for row in rows) / 45


def test_an_exported_file_comes_first(finished, patterns):
    assert evaluate(patterns.labelled, finished.run).used == f"{finished.onnx} (fp32)"


def test_stored_answers_are_the_networks_and_an_edited_image_has_none(run, patterns):
    shutil.copytree(patterns.target, "images")
    Path("images/across-03-broken.png").touch()
    shutil.copy(patterns.source / "rings/rings-00.png", "images/down-02.png")
    stored = predicted("images", run)
    (run / "answers.safetensors").write_text("damaged")
    assert_alike(stored, predicted("images", run), 1e-4)


def test_answers_do_not_outlive_their_weights(run, patterns):
    (run / "model.safetensors").write_text("short")
    with pytest.raises(InputError, match="damaged"):
        predict(patterns.target, run, "out.csv")


def test_the_comparison_is_the_same_stored_or_computed(run, patterns):
    record = json.loads((run / "run.json").read_text())
    record["result"]["shipped"] = "daln"  # whatever the guard chose
    (run / "run.json").write_text(json.dumps(record))
    stored = evaluate(patterns.labelled, run)
    (run / "answers.safetensors").unlink()
    assert stored.comparison == evaluate(patterns.labelled, run).comparison is not None


def test_a_missing_device_is_an_error_even_if_it_is_not_needed(run, patterns):
    with pytest.raises(InputError, match="no device 'tpu'"):
        predict(patterns.target, run, device="tpu")


@pytest.mark.parametrize("stored", [True, False])
def test_close_calls_are_answered_as_in_fp32(stored, patterns, tiny_backbone, monkeypatch):
    monkeypatch.setattr("uda.adapt.storage.answering._CLOSE_ODDS", 1e9)  # every image is one
    run = adapt(patterns.source, patterns.target, steps=20, device="cpu", **tiny_backbone()).run
    if not stored:
        (run / "answers.safetensors").unlink()

    def lsd(model):
        return np.array([float(row["lsd"]) for row in predicted(patterns.target, model)])

    settled, exact = lsd(run), lsd(export(run, "model.onnx").path)
    monkeypatch.setattr("uda.adapt.storage.answering._CLOSE_ODDS", 1.0)  # none is
    (run / "answers.safetensors").unlink(missing_ok=True)
    assert np.abs(settled - exact).mean() < np.abs(lsd(run) - exact).mean() / 4


def test_a_close_call_has_a_second_class_over_half_as_likely():
    probabilities = np.array([[0.5, 0.3, 0.2], [0.7, 0.2, 0.1], [0.05, 0.45, 0.5], [1.0, 0.0, 0.0]])
    assert close_calls(probabilities).tolist() == [0, 2]
