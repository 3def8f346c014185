"""`--unknown` and confidence, from adapting to the exported file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from uda.adapt import Trained, adapt, evaluate, export, train
from uda.images import open_images
from uda.infer import Predictor


@pytest.fixture
def empty():
    random = np.random.default_rng(7)
    frames = [np.full((40, 40, 3), colour) for colour in (10, 128, 240, (90, 160, 200))]
    frames += [random.integers(0, 256, (side, side, 3)) for side in (32, 64)]
    Path("empty").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame.astype(np.uint8)).save(f"empty/{number}.png")
    return "empty"


@pytest.fixture
def with_strays(patterns):
    shutil.copytree(patterns.labelled, "all")
    Path("all/squares").mkdir()
    for number in range(20):
        cells = np.random.default_rng(number).normal((20, 60, 200), 6, (32, 32, 3))
        cells[(np.mgrid[:32, :32] // 8).sum(axis=0) % 2 == 0] += (180, 180, 0)
        Image.fromarray(cells.clip(0, 255).astype(np.uint8)).save(f"all/squares/{number:02d}.png")
    return "all"


def test_strays_are_called_unknown_and_shown_in_the_report(patterns, with_strays, tiny_backbone, uda):
    done = uda("adapt", "--unknown", "--json", source=patterns.source, target=with_strays, **tiny_backbone())
    result = json.loads(done.stdout)
    assert result["unknown_share"] == pytest.approx(20 / 65, abs=0.08)
    found = evaluate(with_strays, result["run"])
    assert found.h_score > 0.9
    assert result["estimated_accuracy"]["low"] <= found.accuracy <= result["estimated_accuracy"]["high"]
    section = Path(result["run"], "report.html").read_text().split("<h2>Unknown images")[1].split("</section>")[0]
    assert "Group 1" in section
    assert section.count('alt="all/squares/') >= 4


def test_strays_are_found_with_no_source_images(patterns, with_strays, tiny_backbone):
    result = adapt(target=with_strays, model=train(patterns.source, **tiny_backbone()).run, unknown=True)
    assert evaluate(with_strays, result.run).h_score > 0.9


def test_the_flag_costs_little_where_nothing_is_unknown(patterns, tiny_backbone):
    runs = (adapt(patterns.source, patterns.target, unknown=flag, **tiny_backbone()).run for flag in (True, False))
    flagged, plain = (evaluate(patterns.labelled, run).accuracy for run in runs)
    assert flagged > plain - 0.15  # six of 45 images: each version of timm draws another random backbone


def test_the_exported_file_doubts_empty_frames_and_trusts_the_target(finished, patterns, empty):
    predictor = Predictor(finished.onnx)
    assert max(row.confidence for row in predictor.predict(empty)) < 0.1
    served = [row.confidence for row in predictor.predict(patterns.target)]
    assert np.mean(np.array(served) >= 0.5) > 0.9
    records = Trained.load(finished.run).records(open_images(patterns.target, labels=False))
    np.testing.assert_allclose(served, [record.outputs.confidence for record in records], atol=0.05)


def test_a_network_trained_on_two_classes_doubts_empty_frames(patterns, empty):
    shutil.copytree(patterns.source, "two", ignore=shutil.ignore_patterns("rings"))
    predictor = Predictor(export(train("two", backbone="small-cnn", steps=60, batch_size=16).run).path)
    assert max(row.confidence for row in predictor.predict(empty)) < 0.5
    assert np.median([row.confidence for row in predictor.predict("two")]) > 0.8
