"""Finding and reading run folders, as far as that takes no torch."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uda.errors import InputError
from uda.images import ReadOptions

RUN_FORMAT = 1
RUNS = Path("runs")
LATEST = RUNS / "latest"
"""A text file that holds the path of the run last started from this folder."""
RECORD = "run.json"
UNFINISHED = "unfinished"
EXPORTED = "model.onnx"
WEIGHTS = "model.safetensors"
SOURCE_ONLY_WEIGHTS = "source-only.safetensors"
SOURCE_ONLY_EXPORTED = "source-only.onnx"
STATISTICS = "statistics.safetensors"
REPORT = "report.html"
MODULES = "modules"
"""The backbone's name in a run that was made from the user's own torch modules."""

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, and the content of its `run.json`."""

    folder: Path
    record: dict[str, Any]

    def inputs(self, role: str) -> list[str]:
        """The `source` or `target` that it was given, relative to the working folder where they lie within it."""
        return [nearby(location) for location in self.record["inputs"][role]]

    @property
    def of_modules(self) -> bool:
        """Only the user's code can rebuild such a network, so the run is used through its ONNX files."""
        return bool(self.record.get("architecture", {}).get("backbone") == MODULES)

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.record["inputs"]["options"])


def nearby(location: Location) -> str:
    path = Path(location)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else os.fspath(location)


def is_latest(location: Location | None) -> bool:
    return location is None or Path(location).absolute() == LATEST.absolute()


def is_model_file(location: Location | None) -> bool:
    return location is not None and Path(location).is_file() and not is_latest(location)


def latest_folder() -> Path:
    if not LATEST.is_file():
        raise InputError(f"There is no run in ./{RUNS} yet. Start one with `uda adapt`, or name one with --model.")
    return Path(os.fsdecode(LATEST.read_bytes().rstrip(b"\r\n")))


def check_format(found: object, supported: int, what: Location) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{what} has no valid format version, so it was not written by uda.")
    if found > supported:
        raise InputError(
            f"{what} was written by a newer uda (format {found}; this one reads up to {supported}). Upgrade uda."
        )


def open_run(folder: Location | None = None) -> Run:
    """The run in `folder`, or else the latest one. One that did not finish is an error."""
    folder = None if is_latest(folder) else folder
    path = latest_folder() if folder is None else Path(folder)
    if (path / UNFINISHED).is_dir() and (folder is None or not (path / RECORD).is_file()):
        raise InputError(f"The run {path} did not finish. Continue it with --resume, or name another with --model.")
    if not path.exists():
        raise InputError(f"No such run folder or model file: {path}")
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is not a run folder: it holds no {RECORD}.")
    try:
        record = json.loads((path / RECORD).read_bytes())
        check_format(record["format"], RUN_FORMAT, path)
        run = Run(path, record)
        _ = run.inputs("source"), run.inputs("target"), run.read_options
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path / RECORD} is damaged, or was not written by uda: {error!r}") from error
    return run


def default_target(models: Sequence[Location]) -> tuple[list[str], ReadOptions]:
    """The target of the first run folder among `models`, or else of the latest run."""
    folders = [model for model in models if Path(model).is_dir()]
    if not folders and not LATEST.is_file():
        raise InputError("No images were given, and there is no latest run whose target could be used. Name some.")
    runs = [open_run(folder) for folder in folders] or [open_run()]
    for run in runs:
        if run.inputs("target"):
            return run.inputs("target"), run.read_options
    raise InputError(f"No images were given, and the run {runs[0].folder} has no target to use. Name some.")
