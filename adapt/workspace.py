"""A run folder while it is being made: claiming it, resuming it, and finishing or withdrawing it."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..images import InputError
from ..infer.atomic import atomic_path
from ..infer.runs import EXPORTED, LATEST, RECORD, RUNS, SOURCE_ONLY_WEIGHTS, UNFINISHED, latest_folder, nearby

_JOB = "job.json"
_RESULTS = "results"


def write_json(path: Path, value: object) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n")


def unfinished_job(out: Path | None) -> tuple[Path, dict[str, Any]] | None:
    """The folder and the job of the interrupted run in `out`, or of the latest run if that was interrupted."""
    folder = out or (latest_folder() if LATEST.is_file() else None)
    if folder is None or not (folder / UNFINISHED / _JOB).is_file():
        return None
    return folder, json.loads((folder / UNFINISHED / _JOB).read_bytes())


class Workspace:
    """All work happens under `unfinished/`, so a run that is being replaced stays whole until the new one is."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.scratch = folder, folder / UNFINISHED

    def checkpoints(self, fingerprints: Mapping[str, str]) -> Path:
        """Where to keep checkpoints. Those made from other images are not in it."""
        folder = self.scratch / "-".join(["checkpoints", *(value[:16] for value in fingerprints.values())])
        folder.mkdir(exist_ok=True)
        return folder

    def finish(self, write: Callable[[Path], None]) -> None:
        """Have `write` fill a folder, then move its files into place. The record goes last and marks the run whole."""
        results = self.scratch / _RESULTS
        shutil.rmtree(results, ignore_errors=True)
        results.mkdir()
        write(results)
        for stale in (RECORD, EXPORTED, SOURCE_ONLY_WEIGHTS):
            (self.folder / stale).unlink(missing_ok=True)
        for file in sorted(results.iterdir(), key=lambda file: file.name == RECORD):
            file.replace(self.folder / file.name)


@contextmanager
def claim(out: Path | None, job: Mapping[str, Any], *, resume: bool, overwrite: bool) -> Iterator[Workspace]:
    """Hold a run folder and make it the latest. If the input turns out to be bad, leave things as they were."""
    created = [path for path in ([out, *out.parents, RUNS] if out else [RUNS]) if not path.exists()]
    if out and not resume:
        _check_free(out, overwrite)
    try:
        workspace = Workspace(out or _new_folder())
        workspace.scratch.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the run folder {out or RUNS}: {error.strerror}. Choose one with --out."
        ) from error
    lock = FileLock(workspace.scratch / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another process is working on the run {workspace.folder}. Wait, or stop it.") from error
    previous = LATEST.read_bytes() if LATEST.is_file() else None
    try:
        if not resume:
            for old in workspace.scratch.glob("checkpoints*"):
                shutil.rmtree(old)
            write_json(workspace.scratch / _JOB, job)
        _point_latest_at(os.fsencode(nearby(workspace.folder.absolute())) + b"\n")
        yield workspace
    except InputError:
        if not resume:
            lock.release()
            shutil.rmtree(workspace.scratch)
            _point_latest_at(previous)
            for path in created if out else [workspace.folder, *created]:
                with suppress(OSError):
                    path.rmdir()
        raise
    finally:
        lock.release()
    shutil.rmtree(workspace.scratch)


def _check_free(out: Path, overwrite: bool) -> None:
    if (out / RECORD).exists() or (out / UNFINISHED).exists():
        if not overwrite:
            state = "a finished run" if (out / RECORD).exists() else "an unfinished run, which --resume continues"
            raise InputError(f"{out} already holds {state}. Choose another --out, or replace it with --overwrite.")
    elif out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise InputError(f"{out} exists and is not a run folder. Give --out a new or an empty folder.")


def _new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in count(1):
        folder = RUNS / (stamp if attempt == 1 else f"{stamp}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
        if not RUNS.is_dir():
            raise NotADirectoryError(0, "a file has that name")
    raise AssertionError


def _point_latest_at(content: bytes | None) -> None:
    with suppress(PermissionError):  # a run with its own --out can be started from a read-only folder
        if content is None:
            LATEST.unlink(missing_ok=True)
            return
        RUNS.mkdir(exist_ok=True)
        with atomic_path(LATEST) as temporary:
            temporary.write_bytes(content)
