"""Run folders and exported files that a release wrote give the answers that the release gave.

Each archive comes from the `write_format_*.py` beside it. Never write one again: add one for each new format.
"""

import csv
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch

from uda.adapt import OwnModules, Trained, adapt, evaluate, export, predict, sample, score
from uda.images import open_images

RUNS = ("frozen", "trained", "unadapted", "own", "modules")
FILES = (
    "modules/model.onnx",
    *(f"{run}/model{kind}.onnx" for run in ("frozen", "trained", "own") for kind in ("", ".int8")),
)
CLASSES = ["across", "down", "rings"]


@pytest.fixture(scope="module", params=["format-1"])
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def answers(unpacked):
    shutil.copytree(unpacked, ".", dirs_exist_ok=True)
    return json.loads(Path("answers.json").read_text())


def assert_same_predictions(ours, theirs, tolerance):
    for our, their in zip(*(csv.DictReader(io.StringIO(text)) for text in (ours, theirs)), strict=True):
        assert (our["file"], our["label"]) == (their["file"], their["label"])
        for column in ("confidence", "lsd"):
            assert float(our[column]) == pytest.approx(float(their[column]), abs=tolerance)


def predicted(model):
    predict(["target", "deep"], model, "predictions.csv")
    return Path("predictions.csv").read_text()


@pytest.mark.parametrize("model", RUNS + FILES)
def test_predict_evaluate_score_and_sample_answer_as_they_did(model, answers):
    then = answers[model]
    rounded = model == "trained" or "int8" in model  # that run is served in int8, whose kernels vary by processor
    assert_same_predictions(predicted(model), then["predict"], 0.03 if rounded else 1e-3)

    evaluation = evaluate("target", model)
    assert (evaluation.accuracy, evaluation.class_accuracy) == tuple(
        map(then["evaluate"].get, ("accuracy", "class_accuracy"))
    )
    if comparison := then["evaluate"]["comparison"]:
        assert evaluation.comparison.source_only_accuracy == comparison["source_only_accuracy"]

    [scored] = score(model, "target")
    assert scored.lsd == pytest.approx(then["score"]["lsd"], abs=0.02)
    assert scored.class_shares == pytest.approx(then["score"]["class_shares"], abs=0.03)
    assert sample("target", model, count=3).classes == CLASSES


@pytest.mark.parametrize("run", ["frozen", "trained", "own", "modules"])
def test_a_run_exports_again_to_the_same_answers(run, answers):
    export(run, "again.onnx", target="target")
    assert_same_predictions(predicted("again.onnx"), answers[f"{run}/model.onnx"]["predict"], 1e-3)


@pytest.mark.parametrize("run", ["frozen", "trained", "unadapted", "own"])
def test_a_run_is_adapted_further(run, answers):
    result = adapt(target="target", model=run, steps=5, out="further")
    assert Trained.load(result.run).metadata.classes == CLASSES
    assert result.source_only_lsd == pytest.approx(answers[run]["score"]["lsd"], abs=0.02)


def test_what_the_release_exported_into_a_run_is_replaced(answers):
    assert_same_predictions(predicted(export("frozen").path), answers["frozen"]["predict"], 1e-3)


def test_a_run_goes_back_to_its_source_only_model(answers):
    export("trained", source_only=True)
    then = answers["trained"]["evaluate"]["comparison"]
    assert evaluate("target", "trained").accuracy == then["source_only_accuracy"]


def test_a_run_of_modules_goes_back_and_forth_between_the_files_that_it_holds(answers):
    assert export("modules", source_only=True).path.name == "model.onnx"  # it kept its source-only model
    record, held = Path("modules/run.json"), {file: file.read_bytes() for file in Path("modules").glob("*.onnx")}
    record.write_text(record.read_text().replace('"shipped": "source-only"', '"shipped": "daln"'))
    export("modules", source_only=True)
    assert "source-only.onnx" in evaluate("target", "modules").used
    export("modules")
    assert "model.onnx" in evaluate("target", "modules").used
    assert all(file.read_bytes() == content for file, content in held.items())


def test_a_run_of_modules_loads_into_modules_like_them(answers):
    layers = torch.nn.Conv2d(3, 8, 5, 2), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten()
    description = {"classes": CLASSES, "image_size": 32, "mean": [0.5], "std": [0.5]}
    like = OwnModules(torch.nn.Sequential(*layers), torch.nn.Linear(32, 3), **description)
    records = list(Trained.load("modules", like=like).records(open_images("target", labels=False)))
    lsd = sum(record.outputs.lsd for record in records) / len(records)
    assert lsd == pytest.approx(answers["modules"]["score"]["lsd"], abs=1e-3)


def test_the_command_line_opens_them(answers, uda):
    assert_same_predictions(uda("predict", "target", "deep", model="frozen").stdout, answers["frozen"]["predict"], 1e-3)
    assert (
        json.loads(uda("evaluate", "target", "--json", model="own").stdout)["accuracy"]
        == answers["own"]["evaluate"]["accuracy"]
    )
