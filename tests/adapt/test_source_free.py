"""Adapting a finished run with no source images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from uda.adapt import Trained, adapt, train
from uda.adapt.data.drawn_source import drawn_source
from uda.images import InputError, open_images
from uda.infer.label_free.statistics import ClassStatistics
from uda.infer.metrics.evaluation import evaluate_records
from uda.progress import Reporter


def accuracy(run, images, **options):
    trained = Trained.load(run, **options)
    return evaluate_records("", trained.records(open_images(images, labels=True)), trained.metadata.classes).accuracy


def test_drawn_features_have_the_stored_means_and_covariance():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(3, 5)).astype(np.float32)  # of rank 3, as that of a small source is singular
    stored = ClassStatistics(random.normal(size=(2, 5)).astype(np.float32), mixing.T @ mixing)
    drawn = drawn_source(stored, ["a", "b"], seed=0)
    for label in (0, 1):
        values = drawn.values()[drawn.labels == label].numpy()
        assert np.allclose(values.mean(axis=0), stored.means[label], atol=0.15)
        assert np.allclose(np.cov(values.T), stored.covariance, atol=0.1 * stored.covariance.max())


def test_a_run_adapts_after_its_source_is_gone(patterns, tiny_backbone, uda):
    shutil.copytree(patterns.source, "source")
    first = train("source", steps=100, **tiny_backbone()).run
    shutil.rmtree("source")
    kept = safetensors.numpy.load_file(first / "statistics.safetensors")
    assert len(kept["means"]) == 3, "a row for each class, and none for an image"

    result = json.loads(uda("adapt", "--json", model="runs/latest", target=patterns.target).stdout)
    assert result["shipped"] == "srda-g+daln"
    assert accuracy(result["run"], patterns.labelled, source_only=True) == accuracy(first, patterns.labelled)
    assert accuracy(first, patterns.labelled) + 0.05 < accuracy(result["run"], patterns.labelled)
    assert Path(result["run"], "statistics.safetensors").read_bytes() == (first / "statistics.safetensors").read_bytes()
    assert adapt(model=first, target=patterns.target, resume=True).run == Path(result["run"])
    again = adapt(model=first, target=patterns.target).run
    assert (again / "model.safetensors").read_bytes() == Path(result["run"], "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def tuned(patterns, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tuned"))
        return train(patterns.source, backbone="small-cnn", steps=40, batch_size=16).run.absolute()


def test_a_trained_backbone_goes_on_training_under_a_frozen_classifier(tuned, patterns):
    result = adapt(model=tuned, target=patterns.target, steps=12)
    before, after = Trained.load(tuned).network, Trained.load(result.run).network
    assert result.shipped == "srda-g"
    assert torch.equal(before.head.classifier.weight, after.head.classifier.weight)
    assert not torch.equal(next(before.backbone.parameters()), next(after.backbone.parameters()))
    assert accuracy(result.run, patterns.labelled) >= accuracy(tuned, patterns.labelled)


def test_an_exported_file_cannot_be_adapted(finished, patterns):
    with pytest.raises(InputError, match="adapts a run folder"):
        adapt(model=finished.onnx, target=patterns.target)


def test_a_setting_limits_how_much_of_the_source_is_read(patterns, tiny_backbone):
    class Notes(Reporter, list):
        note = list.append

    adapt(
        patterns.source,
        patterns.target,
        config={"source_images": 18},
        steps=5,
        reporter=(notes := Notes()),
        **tiny_backbone(),
    )
    assert any("60 images in 3 classes, of which a fair sample of 18" in note for note in notes)
