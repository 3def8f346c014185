"""Every setting of a training run, as data that checks itself."""

import difflib
import math
import tomllib
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from uda.errors import InputError

SOURCE_ONLY = "source-only"
"""The method that adapts nothing, and the name of the model from before adapting."""
STUDENT = "student"
"""The name of a model that `distil` taught."""

SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "trapezoid": lambda progress: min(0.02 + progress / 0.05, 1.0, (1 - progress) / 0.5),
    "inverse": lambda progress: math.pow(1 + 10 * progress, -0.75),
    "inverse-slow": lambda progress: math.pow(1 + 2 * progress, -0.75),
    "constant": lambda progress: 1.0,
}
"""From the progress to the share of the learning rate in use."""

_RANGES = {
    "image_size": (16, 1024),
    "steps": (1, 10**9),
    "schedule_steps": (1, 10**9),
    "epochs": (1, 10**6),
    "source_images": (1, 10**12),
    "batch_size": (2, 8192),
    "seed": (0, 2**63),
    "tune": (1, 1000),
    "learning_rate": (1e-12, 1e6),
    "backbone_rate": (0, 1e3),
    "weight_decay": (0, 1e3),
    "epsilon": (1e-6, 1e4),
    "label_smoothing": (0, 0.9),
    "ramp_start": (0, 1),
    "ramp_end": (0, 1),
    "class_balance": (0, 1e3),
    "discriminator_width": (1, 8192),
    "crop_fraction": (0.25, 1),
}


@dataclass(frozen=True)
class Recipe:
    """The defaults train a head on a frozen backbone. docs/settings.md explains each field."""

    method: str = "auto"
    guard: bool = True
    seed: int = 0

    backbone: str = "auto"
    image_size: int | None = None
    crop_fraction: float = 1.0
    tune: Literal["auto", "head", "all"] | int = "auto"
    head: str = "bottleneck"

    steps: int | None = 250
    epochs: int = 1
    batch_size: int = 64
    source_images: int | None = None
    balance_source: bool = True
    joint_batches: bool = True
    joint_head: bool = False
    augment: Literal["none", "framing", "jitter"] = "jitter"

    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: float = 1.5e-3
    backbone_rate: float = 1.0
    weight_decay: float = 0.05
    schedule: Literal["cosine", "trapezoid", "inverse", "inverse-slow", "constant"] = "cosine"
    schedule_steps: int | None = None
    label_smoothing: float = 0.1
    compile: bool = False

    ramp_start: float = 0.1
    ramp_end: float = 0.5
    epsilon: float = 0.5
    two_phase: bool = False
    sign_push: bool = False
    class_balance: float = 0.0
    discriminator_width: int = 256

    def __post_init__(self) -> None:
        for name, kind in typing.get_type_hints(Recipe).items():
            value = getattr(self, name)
            if not _fits(value, kind):
                raise InputError(f"The setting '{name}' must be {_describe(kind)}, not {value!r}.")
            low, high = _RANGES.get(name, (-math.inf, math.inf))
            if isinstance(value, int | float) and not low <= value <= high:
                raise InputError(f"The setting '{name}' must be from {low:g} to {high:g}, not {value}.")
        if self.schedule_steps and not SCHEDULES[self.schedule](1.0):
            raise InputError(f"The schedule '{self.schedule}' ends with the run, so it takes no 'schedule_steps'.")

    def steps_for(self, images: int) -> int:
        return self.steps or math.ceil(self.epochs * images / self.batch_size)

    def target_weight(self, progress: float) -> float:
        """0 until `ramp_start`, rising evenly to 1 at `ramp_end`."""
        if progress >= self.ramp_end:
            return 1.0
        return max(0.0, progress - self.ramp_start) / max(self.ramp_end - self.ramp_start, 1e-9)

    def updated(self, settings: Mapping[str, Any]) -> "Recipe":
        known = [setting.name for setting in fields(self)]
        for name in settings:
            if name not in known:
                hint = " or ".join(difflib.get_close_matches(name, known)) or f"one of {', '.join(known)}"
                raise InputError(f"Unknown setting '{name}'. Did you mean {hint}?")
        by_epochs: dict[str, Any] = {"steps": None} if "epochs" in settings else {}
        return replace(self, **(by_epochs | dict(settings)))


def read_config(path: Path) -> dict[str, Any]:
    """Settings from a TOML file. Its keys may be spelt as flags are, with hyphens."""
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from error
    return {name.replace("-", "_"): value for name, value in settings.items()}


def _fits(value: object, kind: Any) -> bool:
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return any(_fits(value, option) for option in typing.get_args(kind))
    if typing.get_origin(kind) is Literal:
        return value in typing.get_args(kind)
    return type(value) is kind or (kind is float and type(value) is int)


def _describe(kind: Any) -> str:
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    options = [option for option in typing.get_args(kind) if option is not types.NoneType]
    return " or ".join(map(_describe, options)) if options else words.get(kind, repr(kind))
