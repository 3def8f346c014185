import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image


def test_the_four_lines_work_as_typed_with_the_default_backbone(uda, patterns):
    """The one test that downloads: DINOv2-S, 88 MB."""
    for domain, folder in ((patterns.source, "synthetic/{}"), (patterns.labelled, "real")):
        for file in domain.glob("*/*-0[0-5].png"):
            place = Path(folder.format(file.parent.name))
            place.mkdir(parents=True, exist_ok=True)
            Image.open(file).resize((128, 128), Image.Resampling.BICUBIC).save(place / file.name)
    assert "dinov2" in uda("adapt", "--source", "synthetic/", "--target", "real/", "--method", "srda-g").stderr
    [run] = Path("runs").glob("2*")
    assert str(run) in uda("score").stderr
    uda("export")
    assert (run / "model.onnx").is_file()
    rows = list(csv.DictReader(uda("predict").stdout.splitlines()))
    assert list(rows[0]) == ["file", "label", "confidence", "lsd", "error"]
    assert [row["file"] for row in rows] == sorted(map(str, Path("real").iterdir()))
    assert sum(Path(row["file"]).name.startswith(row["label"]) for row in rows) >= 17


def test_json_has_the_documented_keys(uda, patterns, tiny_backbone, finished):
    adapted = uda("adapt", "--json", source=patterns.source, target=patterns.target, steps=20, **tiny_backbone())
    result = json.loads(adapted.stdout)
    assert result.keys() >= {"run", "method", "shipped", "verdict", "lsd", "estimated_accuracy", "seconds"}
    assert result["method"] == "auto"
    assert result["verdict"] in ("improved", "unchanged", "unclear")
    assert result["reason"] in adapted.stderr
    assert result["reason"] in Path(result["run"], "report.html").read_text(encoding="utf-8")
    estimate = result["estimated_accuracy"]
    assert 0 <= estimate["low"] <= estimate["value"] <= estimate["high"] <= 1

    models = json.loads(uda("score", "--json", "--model", result["run"], "--model", finished.onnx).stdout)["models"]
    assert {model["model"] for model in models} == {result["run"], str(finished.onnx)}
    assert models[0].keys() >= {"lsd", "collapsed", "estimated_accuracy"}

    measured = json.loads(uda("evaluate", patterns.labelled, "--json").stdout)
    assert measured["count"] == 45
    assert measured["accuracy"] == pytest.approx(measured["mean_class_accuracy"])


def test_an_unreadable_image_gets_its_row_and_exit_code_3(uda, finished, patterns):
    shutil.copytree(patterns.target, "images")
    Path("images", "[red]a\x1b[2J.jpg").write_bytes(b"")
    rows = list(csv.DictReader(uda("predict", "images", model=finished.onnx, code=3).stdout.splitlines()))
    assert len(rows) == 46
    assert [(row["label"], row["error"]) for row in rows if row["error"]] == [("", "empty file")]
    shown = uda("score", target="images", model=finished.onnx, code=3).stderr
    assert "[red]a" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("adapt --source nowhere --target target", "nowhere"),
        ("adapt --source source --target empty", "empty"),
        ("adapt --source source", "--target"),
        ("adapt --source one --target target", "class"),
        ("adapt --source source --target target --method srda-x", "Unknown method 'srda-x'"),
        ("adapt --source source --target target --backbone resnet81 --out a/b", "Unknown backbone 'resnet81'"),
        ("adapt --source source --target target --device tpu", "no device 'tpu'"),
        ("adapt --resume", "no interrupted run"),
        ("train --source source --steps 0", "steps"),
        ("predict target --model notes.onnx", "not a uda model"),
        ("predict target --model empty", "not a run folder"),
        ("score", "no run"),
        ("export --precision int4", "Unknown precision"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_leaves_nothing(uda, patterns, line, message):
    Path("source").symlink_to(patterns.source)
    Path("target").symlink_to(patterns.target)
    Path("empty").mkdir()
    Path("notes.onnx").write_text("not a model")
    shutil.copytree(patterns.source / "down", "one/down")
    before = set(Path().iterdir())
    done = uda(*line.split(), code=2)
    [error] = [printed for printed in done.stderr.splitlines() if printed.startswith("Error:")]
    assert message in error
    assert not done.stdout
    assert set(Path().iterdir()) == before


def test_the_demo_gains_twenty_points_with_no_download(uda):
    done = uda("demo", "--json", env={"HF_HUB_OFFLINE": "1", "HF_HOME": "no-models"})
    result = json.loads(done.stdout)
    assert result["accuracy_after"] - result["accuracy_before"] >= 0.2
    assert f"{result['accuracy_after']:.1%}" in done.stderr
    assert "uda adapt --source" in done.stderr


def test_version_and_examples(uda):
    assert uda("--version").stdout.startswith("uda 0.")
    for command in ("adapt", "train", "score", "evaluate", "export", "predict", "cache"):
        assert f"  uda {command}" in uda(command, "--help").stdout.split("Example")[1]
