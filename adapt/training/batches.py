"""Drawing each step's batches."""

import torch

from uda.adapt.config.settings import Recipe
from uda.adapt.data.features import Features
from uda.adapt.hardware.devices import send
from uda.adapt.methods import Step
from uda.adapt.training.augment import AUGMENTATIONS
from uda.models.network import Tail


class Batches:
    """Draws with replacement: a batch is always full, and the random generator is the only state to save."""

    def __init__(
        self, model: Tail, recipe: Recipe, source: Features | None, target: Features | None, device: torch.device
    ):
        self.model, self.recipe, self.device = model, recipe, device
        self.source, self.target = (domain and domain.resident(device) for domain in (source, target))
        either = source or target
        assert either
        self.augment = AUGMENTATIONS[recipe.augment if either.holds_images else "none"]
        self.no_rows = torch.empty(0, dtype=torch.long, device=device)
        self.no_inputs = either.take(self.no_rows.cpu(), device)
        if source:
            chances = 1 / source.labels.bincount()[source.labels] if recipe.balance_source else torch.ones(len(source))
            self.bounds = (chances.double().cumsum(0) / chances.double().sum())[:-1]

    def __call__(self, progress: float, *, with_target: bool) -> Step:
        size, device = self.recipe.batch_size, self.device
        source = plain = target = self.no_inputs
        labels = rows = self.no_rows
        if self.source:
            picks = torch.searchsorted(self.bounds, torch.rand(size, dtype=torch.double))
            source, labels = self.augment(self.source.take(picks, device)), send(self.source.labels[picks], device)
        if self.target and with_target:
            rows = torch.randint(len(self.target), (size,))
            plain = self.target.take(rows, device)
            target = self.augment(plain)
        return Step(self.model, self.recipe, progress, source, labels, target, plain, send(rows, device))
