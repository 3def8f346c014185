"""What a user knows about the target: a few labels, new classes, unknown images and the class mix."""

import json
import random
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from uda.adapt import OwnModules, OwnWeights, Trained, adapt, export, score, train
from uda.adapt.storage.record import open_run
from uda.images import InputError, open_images
from uda.infer import Predictor

SWAPPED = {"across": "down", "down": "across", "rings": "rings"}


def manifest(labels, name="labels.csv"):
    Path(name).write_text("file,label\n" + "".join(f"{file},{label}\n" for file, label in labels.items()))
    return name


def first(folder, count, rename=None):
    files = [file for place in sorted(folder.iterdir()) for file in sorted(place.iterdir())[:count]]
    return {file: (rename or {}).get(file.parent.name, file.parent.name) for file in files}


def accuracy(run, labelled, rename=None, **options):
    trained = Trained.load(run, **options)
    records = list(trained.records(open_images(labelled, labels=True)))
    names = [trained.metadata.classes[record.outputs.probabilities.argmax()] for record in records]
    return np.mean(
        [name == (rename or {}).get(record.label, record.label) for name, record in zip(names, records, strict=True)]
    )


@pytest.fixture
def with_squares(patterns):
    """The labelled target, and a class that the source lacks."""
    shutil.copytree(patterns.labelled, "more")
    Path("more/squares").mkdir()
    for number in range(15):
        cells = np.random.default_rng(number).normal((20, 60, 200), 6, (32, 32, 3))
        cells[(np.mgrid[:32, :32] // 8).sum(axis=0) % 2 == 0] += (180, 180, 0)
        Image.fromarray(cells.clip(0, 255).astype(np.uint8)).save(f"more/squares/{number:02d}.png")
    return Path("more").absolute()


@pytest.mark.parametrize("kind", ["frozen", "tuned", "no method", "no source", "paper recipe"])
def test_labels_overrule_what_no_label_free_method_could_see(patterns, tiny_backbone, finished, kind):
    options = {
        "frozen": tiny_backbone(),
        "tuned": {"backbone": "small-cnn", "steps": 100, "batch_size": 16},
        "no method": {"method": "source-only", **tiny_backbone()},
        "no source": {"model": finished.run, "source": None},
        "paper recipe": {"recipe": "srda-digits", "steps": 150, "batch_size": 16, "config": {"head": "linear"}},
    }[kind]
    labels = manifest(first(patterns.labelled, 4, SWAPPED))
    result = adapt(**{"source": patterns.source, "target": patterns.target, "labels": labels} | options)
    assert (result.labels, result.verdict) == (12, "improved")
    truth = accuracy(result.run, patterns.labelled, SWAPPED)
    assert accuracy(result.run, patterns.labelled, SWAPPED, source_only=True) < 0.6 < 0.85 < truth
    assert result.estimated_accuracy.low <= truth


def test_a_taught_run_keeps_what_it_learnt(patterns, tiny_backbone, uda):
    for index, file in enumerate(sorted(patterns.labelled.glob("*/*"))):
        Path(folder := f"week-{index % 2}/{file.parent.name}").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    labels = manifest(first(Path("week-0"), 3, SWAPPED))
    done = uda("adapt", "--json", source=patterns.source, target="week-0", labels=labels, **tiny_backbone())
    run = json.loads(done.stdout)["run"]
    assert "--labels labels.csv" in open_run(run).record.command
    assert score(run, "week-1")[0].estimated_accuracy.high > 0.8
    later = accuracy(adapt(target="week-1", model=run).run, "week-1", SWAPPED)
    assert accuracy(run, "week-1", SWAPPED, source_only=True) < 0.45 < 0.7 < later

    again = adapt(target="week-0", model=run, labels=manifest(first(Path("week-1"), 1, SWAPPED), "more.csv"))
    assert again.labels == 12, "the earlier nine, and three images that are not in the target"
    assert len(Predictor(export(again.run).path).metadata.taught) == 12


def test_a_slip_in_the_labels_is_an_error_that_says_what_to_do(patterns, tiny_backbone):
    file = next(patterns.target.iterdir())
    shutil.copy(file, "copy.png")
    for labels, more, message in (
        ({file: "rngs"}, {}, "Did you mean 'rings'.*--new-class"),
        ({file: "rings", "copy.png": "down"}, {}, "copy.png has two labels"),
        ({file: "rings"}, {"new_classes": ["squares"]}, "No image in --labels has the new class 'squares'"),
        ({file: "rings"}, {"config": {"guard": False}}, "the guard"),
    ):
        with pytest.raises(InputError, match=message):
            adapt(patterns.source, patterns.target, labels=manifest(labels), **more, **tiny_backbone())
    assert not Path("runs").exists()


def test_a_new_class_and_unknown_are_added_in_order_and_survive_later_runs(patterns, with_squares, tiny_backbone):
    unknown = {"rings": "unknown"}
    labels = {file: label for file, label in first(with_squares, 3, unknown).items() if label != "squares"}
    run = adapt(patterns.source, with_squares, labels=manifest(labels), **tiny_backbone()).run
    assert Trained.load(run).metadata.classes == ["across", "down", "rings", "unknown"]

    more = manifest({file: label for file, label in first(with_squares, 3).items() if label == "squares"})
    run = adapt(patterns.source, with_squares, model=run, labels=more, new_classes=["squares"]).run
    predictor = Predictor(export(run).path)
    assert (predictor.classes[3:], predictor.metadata.unknown) == (["squares", "unknown"], True)
    assert accuracy(run, with_squares, unknown) > 0.85
    assert accuracy(run, with_squares, unknown, source_only=True) > 0.5


@pytest.mark.parametrize("kind", ["weights", "modules"])
def test_a_users_own_classifier_learns_a_new_class_with_no_source(with_squares, kind):
    torch.manual_seed(0)
    model, description = timm.create_model("test_vit", img_size=32, num_classes=3), {"image_size": 32}
    description |= {"classes": ["across", "down", "rings"], "mean": [0.5], "std": [0.5]}
    torch.save(model.state_dict(), "mine.pt")
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 5), torch.nn.ReLU(), torch.nn.MaxPool2d(14), torch.nn.Flatten())
    own = (
        OwnWeights("test_vit", "mine.pt", **description)
        if kind == "weights"
        else OwnModules(layers, torch.nn.Linear(128, 3), **description)
    )
    result = adapt(target=with_squares, model=own, labels=manifest(first(with_squares, 4)), new_classes=["squares"])
    rows = Predictor(export(result.run).path).predict(with_squares)
    assert [row.label for row in rows if "squares" in row.file] == ["squares"] * 15
    assert np.mean([Path(row.file).parent.name == row.label for row in rows]) > 0.7


def test_the_class_mix_is_checked_and_recorded(patterns, tiny_backbone, uda):
    with pytest.raises(InputError, match="rngs"):
        adapt(patterns.source, patterns.target, class_mix="rngs=30", **tiny_backbone())
    result = adapt(patterns.source, patterns.target, class_mix={"rings": 33}, **tiny_backbone())
    assert not result.rival_mixes
    assert accuracy(result.run, patterns.labelled) > 0.9
    words = shlex.split(open_run(result.run).record.command)
    again = json.loads(uda(*words[1:], "--json").stdout)["run"]
    assert Path(again, "model.safetensors").read_bytes() == (result.run / "model.safetensors").read_bytes()


@pytest.mark.parametrize("kind", ["frozen", "tuned"])
def test_a_second_camera_starts_from_the_source_only_model(patterns, tiny_backbone, kind):
    options = {"steps": 60, "batch_size": 16} | (tiny_backbone() if kind == "frozen" else {"backbone": "small-cnn"})
    Path("second").mkdir()
    for file in random.Random(0).sample(sorted(patterns.source.glob("*/*")), 40):
        Image.open(file).point(lambda value: 40 + value // 2).save(f"second/{file.name}")
    adapted, plain = adapt(patterns.source, patterns.target, **options), train(patterns.source, **options)
    assert adapted.shipped != "source-only"
    one, other = (Trained.load(adapt(target="second", model=start.run, steps=20).run) for start in (adapted, plain))
    torch.testing.assert_close(one.network.state_dict(), other.network.state_dict(), rtol=0, atol=0)
