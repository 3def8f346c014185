"""What each table and study varies. A row is one variation, run on every pair of a suite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Row:
    method: str
    series: str
    position: str
    """Where the row stands along the plot's horizontal axis."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    target_images: int | None = None


@dataclass(frozen=True)
class Study:
    title: str
    suite: str
    """The one that it is run on unless `--suite` says otherwise."""
    rows: Sequence[Row]
    plot: Literal["bars", "lines", "curves"] = "bars"
    axis: str = ""
    """What `Row.position` stands for, when it is a number."""


_SRDA = ("srda-g", "srda-f", "srda-v")
_ON_IMAGES = tuple(f"{method}-image" for method in _SRDA)
_BASELINES = ("dann", "cdan", "mdd", "mcc", "mcd")


def _each(*methods: str) -> list[Row]:
    return [Row(method, "", method) for method in methods]


def _with_and_without_nwd(*methods: str) -> list[Row]:
    return [
        Row(method + suffix, series, method)
        for method in methods
        for suffix, series in (("", "alone"), ("+nwd", "with NWD"))
    ]


def _varying(setting: str, values: Sequence[float]) -> list[Row]:
    return [Row(method, method, f"{value:g}", {setting: value}) for method in _SRDA for value in values]


STUDIES = {
    "methods": Study(
        "Every method", "digits", _each("source-only", "daln", *_BASELINES, *_SRDA, *_ON_IMAGES, "daln-frobenius")
    ),
    "adversarial": Study("DANN, CDAN and MDD as published", "digits-tllib", _each("dann", "cdan", "mdd")),
    "seeds": Study(
        "SRDA-G over three seeds", "digits", [Row("srda-g", "", str(n), {"seed": n}) for n in range(3)], axis="Seed"
    ),
    "nwd": Study(
        "Each method with and without NWD",
        "office",
        [
            Row("source-only", "alone", "source-only"),
            Row("daln", "with NWD", "source-only"),
            *_with_and_without_nwd(*_BASELINES, *_SRDA),
        ],
    ),
    "norms": Study("Nuclear against Frobenius norm", "office", _each("source-only", "daln", "daln-frobenius")),
    "noise": Study(
        "Noise on features against noise on images",
        "digits",
        [
            Row(method + suffix, series, method)
            for method in _SRDA
            for suffix, series in (("", "features"), ("-image", "images"))
        ],
    ),
    "batch-size": Study("Batch size", "office", _varying("batch_size", (4, 8, 16, 32)), "lines", "Batch size"),
    "epsilon": Study("The length of the push", "office", _varying("epsilon", (0.1, 0.5, 2, 8, 32)), "lines", "ε"),
    "target-size": Study(
        "How many target images",
        "office",
        [Row(method, method, str(n), target_images=n) for method in ("srda-g", "daln") for n in (30, 120, 480, 1920)],
        "lines",
        "Most target images",
    ),
    "lsd": Study("LSD against accuracy along training", "digits", _each(*_SRDA, "mcd"), "curves"),
}
