"""The named recipes."""

from dataclasses import replace

from uda.adapt.config.paper_recipes import PAPER_RECIPES
from uda.adapt.config.settings import Recipe
from uda.errors import InputError

DEFAULT = Recipe()
# What the default recipe becomes once layers of the backbone train: new ones, or pretrained ones.
FROM_SCRATCH = replace(DEFAULT, steps=600, learning_rate=4e-3, schedule="trapezoid", ramp_start=0.0, ramp_end=0.25)
FINE_TUNING = replace(FROM_SCRATCH, steps=300, batch_size=32, learning_rate=3e-4, backbone_rate=0.1)
# With no source loss beside them the target's losses have nothing to ramp in from.
WITHOUT_SOURCE = replace(FINE_TUNING, learning_rate=1e-4, backbone_rate=1.0, ramp_end=0.0)

RECIPES = {"default": DEFAULT, **PAPER_RECIPES}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"Unknown recipe '{name}'. Choose from {', '.join(RECIPES)}.")
    return RECIPES[name]
