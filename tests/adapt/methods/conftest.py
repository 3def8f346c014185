"""A model small enough to follow by hand, with no dropout or batch norm, and one step's batches for it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from uda.adapt.config.settings import Recipe
from uda.adapt.methods import Setup, Step, find_methods
from uda.adapt.training.loop import take_step
from uda.models.heads import Head
from uda.models.network import Tail


@pytest.fixture
def case():
    """From a method's name to its `model`, `method` and `step`, and `update()`, which takes that step by plain SGD."""

    def build(name, *, classes=4, width=6, progress=0.3, **settings):
        torch.manual_seed(0)
        recipe = Recipe(method=name, label_smoothing=0.0, discriminator_width=8, **settings)
        classifier = nn.Linear(width, classes)
        nn.init.normal_(classifier.weight)
        model = Tail([], Head(nn.Sequential(nn.Linear(5, width), nn.Tanh()), width, classifier)).train()
        methods = [factory(Setup(recipe, model, classes)) for factory in find_methods(name)]
        source, target = torch.randn(12, 5), torch.randn(12, 5) + 0.7
        step = Step(model, recipe, progress, source, torch.arange(12) % classes, target, target, torch.arange(12))

        def update(rate=0.1):
            optimiser = torch.optim.SGD(nn.ModuleList([model, *methods]).parameters(), lr=rate)
            return take_step(replace(step), methods, optimiser, 1.0)

        return SimpleNamespace(model=model, method=methods[0] if methods else None, step=step, update=update)

    return build


@pytest.fixture
def array():
    return lambda tensor: tensor.detach().double().numpy()


@pytest.fixture
def gradient():
    """The gradient of a loss with respect to a module's parameters, as one vector."""

    def flat(loss, module):
        parts = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    return flat
