from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from uda.adapt.config.recipes import DEFAULT
from uda.adapt.data.domains import enough_of_the_source
from uda.adapt.data.features import Features
from uda.adapt.hardware.process_group import SINGLE_PROCESS

EVEN, PARTIAL = torch.arange(600) % 6, torch.arange(600) % 2


@pytest.mark.parametrize(
    ("labels", "noise", "settings", "used"),
    [
        (EVEN, 1, {}, 1200),
        (PARTIAL, 1, {}, 6000),
        (EVEN, 6, {}, 6000),
        (PARTIAL, 1, {"steps": 30}, 3840),
        (EVEN, 1, {"guard": False}, 6000),
        (EVEN, 1, {"source_images": 60}, 60),
    ],
)
def test_a_sample_of_the_source_does_only_for_an_even_and_clear_target(labels, noise, settings, used):
    torch.manual_seed(0)
    means, known = torch.randn(6, 64), torch.arange(6000) % 6
    source = Features(means[known] + torch.randn(6000, 64), torch.arange(6000), known, classes=list("abcdef"))
    target = Features(means[labels] + noise * torch.randn(600, 64), torch.arange(600), labels[:0])

    def read(most):
        return SimpleNamespace(features=source.sample(most or 6000), found=6000)

    recipe = replace(DEFAULT, tune="head", **settings)
    assert len(enough_of_the_source(read, recipe, 6, SimpleNamespace(features=target), SINGLE_PROCESS).features) == used
