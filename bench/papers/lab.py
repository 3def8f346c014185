"""Running experiments, and keeping their results so that an interrupted command goes on where it stopped."""

import copy
import json
import sys
import tempfile
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import asdict, dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from uda.adapt import Trained, adapt
from uda.adapt.config.paper_recipes import PAPER_RECIPES
from uda.adapt.config.recipes import find_recipe
from uda.adapt.config.settings import Recipe
from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.hardware.devices import pick_device
from uda.adapt.methods import find_methods
from uda.adapt.storage.trained import readout
from uda.adapt.training.loop import Trainer
from uda.images import InputError, Resize, open_images
from uda.models.architecture import Architecture
from uda.models.backbones import default_image_size
from uda.models.network import Network, Tail
from uda.progress import SILENT

_CURVE_POINTS, _CURVE_IMAGES = 20, 2000


@dataclass(frozen=True)
class Pair:
    """Folders under the data folder. Only the labels of `source` reach training, and only those of `test` the score."""

    name: str
    source: str
    target: str
    test: str


@dataclass(frozen=True)
class Experiment:
    pair: Pair
    recipe: str
    settings: Mapping[str, Any]
    target_images: int | None = None
    """Adapt to only this many of the target's images."""
    epoch_steps: int | None = None
    """Score on the whole test set after every so many steps."""

    @property
    def resolved(self) -> Recipe:
        return find_recipe(self.recipe).updated(self.settings)

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for two experiments that train the same model, so that tables and studies share their runs."""
        return self.pair, self.resolved, self.target_images, self.epoch_steps


@dataclass(frozen=True)
class Measurement:
    accuracy: float
    """In per cent, at the last step."""
    lsd: float
    curve: list[list[float]] = field(default_factory=list)
    """Progress, accuracy and LSD along the run, on a sample of the test images."""
    epochs: list[float] = field(default_factory=list)
    """Accuracy after each whole epoch. Choosing among them takes target labels, so only a benchmark can."""


class Lab:
    """Gives each experiment's result, from `results.jsonl` in `out` if it is there, and else by training."""

    def __init__(self, data: Path, out: Path, device: str = "auto", *, train: bool = True, bf16: bool = False) -> None:
        self._data, self._device, self._train, self._bf16 = data.absolute(), pick_device(device), train, bf16
        self._domains: dict[tuple[object, ...], Features] = {}
        self._known: dict[tuple[object, ...], Measurement] = {}
        self._journal = out / "results.jsonl"
        out.mkdir(parents=True, exist_ok=True)
        lines = self._journal.read_text().splitlines() if self._journal.exists() else []
        for entry in map(json.loads, lines):
            experiment = Experiment(**entry["experiment"] | {"pair": Pair(**entry["experiment"]["pair"])})
            self._known[experiment.key] = Measurement(**entry["result"])

    def measure(self, experiment: Experiment) -> Measurement | None:
        """None if the experiment has not been run, and this lab does not train."""
        if self._train and experiment.key not in self._known:
            result = self._fit(experiment) if experiment.recipe in PAPER_RECIPES else self._adapt(experiment)
            self._known[experiment.key] = result
            with self._journal.open("a") as file:
                file.write(json.dumps({"experiment": asdict(experiment), "result": asdict(result)}) + "\n")
            print(f"{experiment.pair.name} {dict(experiment.settings)}: {result.accuracy:.2f}", file=sys.stderr)
        return self._known.get(experiment.key)

    def _adapt(self, experiment: Experiment) -> Measurement:
        """The whole of `uda adapt`, guard included."""
        pair, device = experiment.pair, self._device.type
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            source, target = self._data / pair.source, self._data / pair.target
            run = adapt(source, target, recipe=experiment.recipe, config=experiment.settings, device=device).run
            trained = Trained.load(run)
            records = list(trained.records(open_images(self._data / pair.test, labels=True), device=device))
        right = sum(
            trained.metadata.classes[record.outputs.probabilities.argmax()] == record.label for record in records
        )
        return Measurement(100 * right / len(records), sum(float(r.outputs.lsd) for r in records) / len(records))

    def _fit(self, experiment: Experiment) -> Measurement:
        """The one training stage that `uda adapt` runs under a paper's recipe, on images read once for all runs."""
        recipe, pair = experiment.resolved, experiment.pair
        assert recipe.tune != "auto"
        resize = Resize(recipe.image_size or default_image_size(recipe.backbone))
        architecture = Architecture(recipe.backbone, recipe.head, resize, recipe.tune, recipe.crop_fraction)
        network = copy.deepcopy(_untrained(architecture, _count_classes(self._data / pair.source), recipe.seed))
        source, target, test = (self._read(network, getattr(pair, role), role) for role in ("source", "target", "test"))
        if test.classes != source.classes:
            raise InputError(f"{pair.source} and {pair.test} do not have the same classes.")
        target = target.sample(experiment.target_images or len(target))
        sample = test.subset(torch.arange(min(_CURVE_IMAGES, len(test))))
        curve: list[list[float]] = []
        epochs: list[float] = []
        steps = recipe.steps_for(max(len(source), len(target)))

        def watch(model: Tail, progress: float) -> None:
            if experiment.epoch_steps and round(progress * steps) % experiment.epoch_steps == 0:
                epochs.append(self._score(model, test, recipe.epsilon)[0])
                print(f"{pair.name} {recipe.method}, epoch {len(epochs)}: {epochs[-1]:.2f}", file=sys.stderr)
            if progress * _CURVE_POINTS >= len(curve) + 1:
                curve.append([progress, *self._score(model, sample, recipe.epsilon)])

        model, trainer = network.tail(), Trainer(self._device, watch=watch)
        # Cached casts would outlive the optimiser's steps.
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
            trainer.fit("Training", model, recipe, source, target, find_methods(recipe.method))
        return Measurement(*self._score(model, test, recipe.epsilon), curve, epochs)

    def _read(self, network: Network, folder: str, role: str) -> Features:
        key = (folder, role, replace(network.architecture, head=""))
        if key not in self._domains:
            images = open_images(self._data / folder, labels=role != "target")
            records = FrozenPass(network, self._device, SILENT)(images, vary_background=role == "source")
            self._domains[key] = collect(records, folder)
        return self._domains[key]

    @torch.no_grad()
    def _score(self, model: Tail, test: Features, epsilon: float) -> tuple[float, float]:
        with torch.autocast(self._device.type, enabled=False):
            outputs = [readout(model.head, model.embed(batch), epsilon) for batch in test.batches(self._device)]
        probabilities = torch.cat([part.probabilities for part in outputs]).cpu()
        lsd = torch.cat([part.lsd for part in outputs]).cpu()
        return 100 * float((probabilities.argmax(dim=1) == test.labels).double().mean()), float(lsd.mean())


@cache
def _count_classes(folder: Path) -> int:
    return len({sample.label for sample in open_images(folder, labels=True)})


@lru_cache(maxsize=1)
def _untrained(architecture: Architecture, classes: int, seed: int) -> Network:
    torch.manual_seed(seed)
    return Network(architecture, classes, pretrained=True)
