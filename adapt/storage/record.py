"""`run.json`, typed. Reading it takes no torch. A field that was added after format 1 has a default."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from uda.adapt.config.settings import Recipe
from uda.errors import InputError
from uda.images import ReadOptions, Resize
from uda.infer.label_free.estimate import Estimate
from uda.infer.runs.folder import RECORD, Location, check_format, find_run
from uda.models.architecture import MODULES, Architecture

RUN_FORMAT = 2
Verdict = Literal["improved", "unchanged", "unclear"]
Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Inputs:
    """What a run was asked for: enough to start it again, unless some of it was `in_memory`."""

    source: list[str]
    target: list[str]
    options: ReadOptions
    recipe: str
    settings: dict[str, Any]
    """Only those that the user set."""
    model: str | dict[str, Any] | None = None
    """A run folder, or the description of the user's own classifier."""
    backbone_weights: str | None = None
    labels: list[str] = field(default_factory=list)
    new_classes: tuple[str, ...] = ()
    class_mix: str | dict[str, float] | None = None
    unknown: bool = False
    in_memory: tuple[str, ...] = ()
    """The arguments that were Python objects, such as a dataset, which no path names."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What came of a run. The figures are for the target, so a run with no target has none."""

    method: str
    shipped: str
    """Which candidate the run holds: the method's name, or another of `pipeline.candidates`."""
    choice: str
    """Which network was trained, and why."""
    verdict: Verdict | None
    reason: str | None = None
    reason_code: str | None = None
    """Why that candidate and that verdict: a sentence for people, and a word for programs."""
    lsd: float | None = None
    estimated_accuracy: Estimate | None = None
    collapsed: bool | None = None
    source_only_lsd: float | None = None
    source_only_estimated_accuracy: Estimate | None = None
    labels: int = 0
    """How many labelled target images were used."""
    unknown_share: float | None = None
    """Of the target: what was predicted as `unknown` or, in a run with no such class, what seems to need it."""
    rival_mixes: dict[str, dict[str, float]] = field(default_factory=dict)
    """The class mixes that the run was torn between, by name."""
    advice: list[str] = field(default_factory=list)
    """What is worth doing next."""
    skipped: int
    """How many images could not be read. `skipped.json` in the run lists them."""
    unread: dict[str, int] = field(default_factory=dict)
    """By suffix, the files that may be data and are in no format that can be read."""
    seconds: float


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    format: int = RUN_FORMAT
    result: Summary
    command: str
    inputs: Inputs
    settings: Recipe
    device: str
    processes: int
    versions: dict[str, str]
    fingerprints: dict[str, str]
    """A hash of the images that were used, for `source` and `target`."""
    frozen_precision: str | None
    classes: list[str]
    architecture: Architecture
    statistics: bool
    """Whether the run holds class statistics."""
    unknown: bool = False
    """Whether the last class stands for all that belongs to no other."""
    taught: dict[str, str] = field(default_factory=dict)
    """The labels that it, or a run that it came from, was given: from an image's content hash, in hex, to its class."""


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    record: RunRecord

    @property
    def of_modules(self) -> bool:
        """Only the user's code can rebuild such a network, so the run is used through its ONNX files."""
        return self.record.architecture.backbone == MODULES


def open_run(location: Location | None = None) -> Run:
    """The run at `location`, or else the latest one. One that did not finish is an error."""
    folder = find_run(location)
    return Run(folder, read_json(folder / RECORD, RunRecord))


def read_json(path: Path, kind: type[Stored]) -> Stored:
    try:
        stored = json.loads(path.read_bytes())  # msgspec's own decoder refuses file names that are not Unicode
        if isinstance(stored, Mapping) and "format" in stored:
            check_format(stored["format"], RUN_FORMAT, path.parent)
            if stored["format"] == 1 and (network := stored.get("architecture")):
                network["resize"] = asdict(Resize.from_stored(network["resize"]))
        return msgspec.convert(stored, kind)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged, or was not written by uda: {error}") from error


def baseline_name(given: bool) -> str:
    """What people are told that a run's model is compared with. A `given` model may itself have been adapted."""
    return "the model that it started from" if given else "the source-only model"
