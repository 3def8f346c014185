"""The methods, by name."""

from collections.abc import Callable
from functools import partial

from ...images import InputError
from .base import Method, Output, Phase, Setup, Step
from .daln import Daln
from .srda import NOISES, Srda

__all__ = ["METHODS", "Method", "MethodFactory", "Output", "Phase", "Setup", "Step", "find_methods"]

MethodFactory = Callable[[Setup], Method]

SOURCE_ONLY = "source-only"

METHODS: dict[str, MethodFactory] = {
    **{f"srda-{letter}": partial(Srda, noise=noise) for letter, noise in NOISES.items()},
    "daln": Daln,
}


def find_methods(name: str) -> list[MethodFactory]:
    """The methods that a name such as `srda-g` or `srda-g+daln` adds to the source loss."""
    if name == SOURCE_ONLY:
        return []
    if name == "auto":
        return [METHODS["srda-g"]]
    for part in name.split("+"):
        if part not in METHODS:
            raise InputError(f"Unknown method '{part}'. Choose from auto, {SOURCE_ONLY}, {', '.join(METHODS)}.")
    return [METHODS[part] for part in name.split("+")]
