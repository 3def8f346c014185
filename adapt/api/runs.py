"""`list_runs`. It needs no torch."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from uda.adapt.storage.record import Verdict, open_run
from uda.errors import InputError
from uda.infer.label_free.estimate import Estimate
from uda.infer.runs.exports import served_file
from uda.infer.runs.folder import LATEST, RECORD, RUNS, UNFINISHED, Location, latest_folder, nearby


@dataclass(frozen=True)
class ListedRun:
    """Only a run that is `finished` has the fields from `method` to `exported`."""

    run: Path
    state: Literal["finished", "unfinished", "unreadable"]
    time: str
    """When it finished, or was last worked on, in ISO 8601."""
    latest: bool
    """Whether it is the one that commands use when they are given no model."""
    method: str | None = None
    shipped: str | None = None
    verdict: Verdict | None = None
    reason: str | None = None
    estimated_accuracy: Estimate | None = None
    backbone: str | None = None
    target: list[str] = field(default_factory=list)
    exported: Path | None = None
    """The file that it is served from."""
    error: str | None = None
    """Why it is `unreadable`."""


def list_runs(folder: Location = RUNS) -> list[ListedRun]:
    """The runs under `folder`, at any depth, oldest first."""
    if Path(folder) != RUNS and not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds the runs.")
    latest = latest_folder().resolve() if LATEST.is_file() else None
    found = sorted((marker.stat().st_mtime, marker.parent) for marker in _markers(Path(folder)))
    return [_listed(run, time, run.resolve() == latest) for time, run in found]


def _markers(root: Path) -> Iterator[Path]:
    """The file or folder that makes each run one."""
    for parent, folders, _ in os.walk(root):
        marks = [path for name in (RECORD, UNFINISHED) if (path := Path(parent, name)).exists()]
        if marks:
            folders.clear()
            yield marks[0]


def _listed(run: Path, seconds: float, latest: bool) -> ListedRun:
    time = datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
    if not (run / RECORD).exists():
        return ListedRun(run, "unfinished", time, latest)
    try:
        record, served = open_run(run).record, served_file(run)
    except (InputError, OSError) as error:
        return ListedRun(run, "unreadable", time, latest, error=str(error))
    return ListedRun(
        run,
        "finished",
        time,
        latest,
        method=record.result.method,
        shipped=record.result.shipped,
        verdict=record.result.verdict,
        reason=record.result.reason,
        estimated_accuracy=record.result.estimated_accuracy,
        backbone=record.architecture.backbone,
        target=[nearby(location) for location in record.inputs.target],
        exported=served if served.is_file() else None,
    )
