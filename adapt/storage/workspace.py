"""A run folder while it is being made: claiming it, resuming it, and finishing or withdrawing it."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from uda.adapt.storage.record import Inputs, RunRecord, read_json
from uda.atomic import atomic_path, locked
from uda.errors import InputError
from uda.infer.runs.answers import ANSWERS
from uda.infer.runs.exports import EXPORT_FILES
from uda.infer.runs.folder import (
    LATEST,
    RECORD,
    REPORT,
    RUNS,
    SOURCE_ONLY_STATISTICS,
    SOURCE_ONLY_WEIGHTS,
    STATISTICS,
    UNFINISHED,
    is_latest,
    latest_folder,
    nearby,
)

_JOB = "job.json"
_LOCK = "lock"
_RESULTS = "results"
_REPLACED = (RECORD, REPORT, *EXPORT_FILES, ANSWERS, SOURCE_ONLY_WEIGHTS, SOURCE_ONLY_STATISTICS, STATISTICS)


def write_json(path: Path, value: object) -> None:
    _put(path, f"{json.dumps(value, indent=1)}\n".encode())


def folder_to_resume(out: Path | None) -> Path | None:
    """`out`, or else the latest run's folder if there is one."""
    return out or (latest_folder() if LATEST.is_file() else None)


def unfinished_job(out: Path | None) -> tuple[Path, Inputs] | None:
    """The folder and the job of the interrupted run in `out`, or of the latest run if that was interrupted."""
    folder = folder_to_resume(out)
    if folder is None or not (folder / UNFINISHED / _JOB).is_file():
        return None
    return folder, read_json(folder / UNFINISHED / _JOB, Inputs)


class Workspace:
    """All work happens under `unfinished/`, so a run that is being replaced stays whole until the new one is."""

    def __init__(self, folder: Path, resumed: bool) -> None:
        self.folder, self.scratch, self._resumed = folder, folder / UNFINISHED, resumed

    def checkpoints(self, identity: str) -> Path:
        """Where to keep checkpoints. Only a resumed job with the same `identity` finds any there."""
        folder = self.scratch / f"checkpoints-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        for old in self.scratch.glob("checkpoints-*"):
            if old != folder or not self._resumed:
                shutil.rmtree(old)
        folder.mkdir(exist_ok=True)
        return folder

    @contextmanager
    def finishing(self) -> Iterator[Path]:
        """A folder to fill, whose files are then moved into place. The record goes last and marks the run whole."""
        results = self.scratch / _RESULTS
        shutil.rmtree(results, ignore_errors=True)
        results.mkdir()
        yield results
        with locked(self.folder):  # or an export of the old model could land among the new files
            for stale in _REPLACED:
                (self.folder / stale).unlink(missing_ok=True)
            for file in sorted(results.iterdir(), key=lambda file: file.name == RECORD):
                file.replace(self.folder / file.name)


@contextmanager
def claim(out: Path | None, job: Inputs, *, resume: bool, overwrite: bool) -> Iterator[Workspace]:
    """Hold a run folder and make it the latest. If the input turns out to be bad, leave things as they were."""
    created = [path for path in ([out, *out.parents, RUNS] if out else [RUNS]) if not path.exists()]
    if out and not resume:
        check_free(out, overwrite)
    try:
        workspace = Workspace(out or _new_folder(), resume)
        workspace.scratch.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the run folder {out or RUNS}: {error.strerror}. Choose one with --out."
        ) from error
    lock = FileLock(workspace.scratch / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another process is working on the run {workspace.folder}. Wait, or stop it.") from error
    job_file = workspace.scratch / _JOB
    earlier_job, earlier_latest = (file.read_bytes() if file.is_file() else None for file in (job_file, LATEST))
    try:
        write_json(job_file, asdict(job))
        _point_latest_at(os.fsencode(nearby(workspace.folder.absolute())) + b"\n")
        yield workspace
    except InputError:
        _point_latest_at(earlier_latest)
        _put(job_file, earlier_job)
        if earlier_job is None:
            lock.release()
            shutil.rmtree(workspace.scratch)
            for path in created if out else [workspace.folder, *created]:
                with suppress(OSError):
                    path.rmdir()
        raise
    finally:
        lock.release()
    shutil.rmtree(workspace.scratch)


@contextmanager
def aside() -> Iterator[Workspace]:
    """A workspace that is thrown away, for a process that helps with a run which another one writes."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), resumed=False)
        workspace.scratch.mkdir()
        yield workspace


def check_free(out: Path, overwrite: bool) -> None:
    scratch = out / UNFINISHED
    if any(is_latest(path) for path in (out, *out.parents)) or out.absolute() == RUNS.absolute():
        raise InputError(f"{LATEST} is the file that names the latest run. Give --out another folder.")
    if (out / RECORD).exists() or (scratch / _JOB).exists():
        try:
            _ = read_json(out / RECORD, RunRecord) if (out / RECORD).exists() else unfinished_job(out)
        except InputError as error:
            raise InputError(f"{out} is not a run that uda can read, so it is never replaced. {error}") from error
        if not overwrite:
            state = "a finished run" if (out / RECORD).exists() else "an unfinished run, which --resume continues"
            raise InputError(f"{out} already holds {state}. Choose another --out, or replace it with --overwrite.")
        return
    # A run that was killed before it had recorded its job leaves no more than these.
    leftovers = {scratch, scratch / _LOCK, *scratch.glob(f".{_JOB}.*.tmp")}
    if out.is_file() or any(path not in leftovers for path in out.rglob("*")):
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
    if os.access(RUNS if RUNS.exists() else Path(), os.W_OK):  # with --out, the working folder may be read-only
        RUNS.mkdir(exist_ok=True)
        _put(LATEST, content)


def _put(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        with atomic_path(path) as temporary:
            temporary.write_bytes(content)
