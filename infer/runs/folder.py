"""The files of a run folder, and finding one."""

import os
from pathlib import Path

from uda.errors import InputError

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
SOURCE_ONLY_STATISTICS = "source-only-statistics.safetensors"
REPORT = "report.html"

Location = str | os.PathLike[str]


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


def find_run(folder: Location | None = None) -> Path:
    """The run in `folder`, or else the latest one. One that did not finish is an error."""
    folder = None if is_latest(folder) else folder
    path = latest_folder() if folder is None else Path(folder)
    if (path / UNFINISHED).is_dir() and (folder is None or not (path / RECORD).is_file()):
        raise InputError(f"The run {path} did not finish. Continue it with --resume, or name another with --model.")
    if not path.exists():
        raise InputError(f"No such run folder or model file: {path}")
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is not a run folder: it holds no {RECORD}.")
    return path
