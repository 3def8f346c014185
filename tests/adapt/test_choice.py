from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from uda.adapt import adapt, train
from uda.adapt.data.features import Features
from uda.adapt.pipeline import backbone_choice as choice
from uda.adapt.pipeline import backbone_trials as trials
from uda.adapt.training.augment import jitter
from uda.adapt.training.loop import Trainer
from uda.models import backbones


def domain(values, labels):
    return Features(values, torch.arange(len(values)), labels, classes=["a", "b"])


def test_near_duplicates_stay_on_one_side_of_a_split():
    torch.manual_seed(0)
    scenes = torch.arange(300) % 60
    frames = torch.randn(60, 128)[scenes] + 0.03 * torch.randn(300, 128)
    folds = torch.from_numpy(trials.scenes(frames.numpy())) % 5
    assert all(len(folds[scenes == scene].unique()) == 1 for scene in range(60))
    assert folds.bincount().tolist() == [60] * 5
    # The labels are random, so only a leak between frames could beat chance.
    assert trials.probe_accuracy(domain(frames, torch.randint(2, (60,))[scenes])) < 0.7


def test_the_probe_finds_classes_that_are_there():
    torch.manual_seed(0)
    labels = torch.arange(100) % 2
    assert trials.probe_accuracy(domain(torch.randn(2, 32)[labels] + torch.randn(100, 32), labels)) > 0.95


def test_the_probe_is_not_misled_by_an_uneven_source():
    torch.manual_seed(0)
    labels = torch.tensor([0] * 400 + [1] * 50 + [2] * 50)
    values = 3 * torch.randn(128) + 0.5 * torch.randn(3, 128)[labels] + torch.randn(500, 128)
    assert trials.probe_accuracy(domain(values, labels)) > 0.95


def test_predictions_carry_over_only_if_they_follow_the_frozen_features():
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    source = domain(
        torch.tensor(random.normal(size=(2, 64))[labels] + random.normal(size=(200, 64))), torch.tensor(labels)
    )
    target = random.normal(size=(2, 64))[labels] * 0.6 + random.normal(size=(200, 64))  # grouped, but in another way
    assert trials.carries_over(labels, source, target)
    assert not trials.carries_over(random.permutation(labels), source, target)
    assert not trials.carries_over(0 * labels, source, target)


@pytest.mark.parametrize(
    ("side", "frozen", "small", "carries", "chosen"),
    [
        (300, 0.9, 1.0, True, "test_vit"),
        (300, 0.5, 0.9, False, "small-cnn"),
        (32, 0.9, 0.98, True, "small-cnn"),
        (32, 0.9, 0.98, False, "test_vit"),
        (32, 0.9, 0.92, True, "test_vit"),
        (32, None, 1.0, True, "test_vit"),
    ],
)
def test_the_small_network_is_chosen_only_when_it_is_clearly_better(
    patterns, monkeypatch, side, frozen, small, carries, chosen
):
    build = backbones._timm_backbone
    monkeypatch.setattr(backbones, "_timm_backbone", lambda name, size, *_: build(name, size, False, None))
    monkeypatch.setattr(choice, "DEFAULT_BACKBONE", "test_vit")
    monkeypatch.setattr(choice, "default_image_size", lambda name: 32)
    monkeypatch.setattr(choice, "dimensions", lambda data: (side, side))
    monkeypatch.setattr(choice, "probe_accuracy", lambda source: frozen)
    monkeypatch.setattr(choice, "trial_accuracy", lambda *arguments: small)
    monkeypatch.setattr(choice, "carries_over", lambda *arguments: carries)
    assert adapt(patterns.source, patterns.target, steps=2).choice.startswith(chosen)


@pytest.mark.parametrize(("source", "target", "size"), [(32, 32, 32), (33, 32, 64), (32, 33, 64), (32, None, 64)])
def test_the_input_is_halved_only_for_a_small_source_and_a_small_target(patterns, monkeypatch, source, target, size):
    build = backbones._timm_backbone
    monkeypatch.setattr(backbones, "_timm_backbone", lambda name, size, *_: build(name, size, False, None))
    monkeypatch.setattr(choice, "DEFAULT_BACKBONE", "test_vit")
    monkeypatch.setattr(choice, "default_image_size", lambda name: 64)
    monkeypatch.setattr(choice, "probe_accuracy", lambda source: 1.0)
    for folder, side in (("source", source), ("target", target or 32)):
        for file in patterns.source.glob("*/*-0*"):
            (copy := Path(folder, file.parent.name, file.name)).parent.mkdir(parents=True, exist_ok=True)
            Image.open(file).resize((side, 20)).save(copy)
    result = adapt("source", "target", steps=2) if target else train("source", steps=2)
    assert result.choice.startswith(f"test_vit at {size} px")


def test_the_small_networks_trial_is_scored_on_held_out_images(patterns, monkeypatch):
    monkeypatch.setattr(choice, "DEFAULT_BACKBONE", "small-cnn")
    monkeypatch.setattr(choice, "probe_accuracy", lambda source: 0.4)
    monkeypatch.setattr(choice, "_TRIAL_STEPS", 40)
    monkeypatch.setattr(trials, "_FOLDS", 2)
    first = train(patterns.source, steps=2)
    assert "trial got 100% of held-out" in first.choice

    stages, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda self, name, *rest: stages.append(name) or fit(self, name, *rest))
    again = train(patterns.source, steps=2)
    assert (again.choice, stages) == (first.choice, ["Training on the source"]), "the trial comes from the cache"
    assert (again.run / "model.safetensors").read_bytes() == (first.run / "model.safetensors").read_bytes()
    train(patterns.labelled, steps=2)
    assert "Trying small-cnn" in stages


def test_default_augmentation_never_mirrors():
    torch.manual_seed(0)
    images = torch.full((200, 3, 32, 32), 0.1)
    images[..., 8:24, 4:12] = 0.9
    varied = jitter(images)
    assert (varied[..., :16].mean(dim=(1, 2, 3)) > varied[..., 16:].mean(dim=(1, 2, 3))).all()
    assert varied.std(dim=0).max() > 0.1
