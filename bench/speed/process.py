"""Timing a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

UDA = Path(sys.executable).with_name("uda")


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    """The peak of the largest single process, so a baseline's loader workers are not counted against it."""
    output: str


def timed(*command: object, cwd: Path, env: Mapping[str, str] | None = None) -> Timing:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        words, environment = [str(word) for word in command], os.environ | dict(env or {})
        process = subprocess.Popen(words, cwd=cwd, env=environment, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{errors.read()}")
        return Timing(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read())


def warm(*folders: Path) -> None:
    """Read every file once, so that whoever goes first pays neither for the disk nor for writing access times."""
    for root in folders:
        for folder, _, names in os.walk(root):  # `rglob` would swell this process, whose peak a child inherits
            for name in names:
                Path(folder, name).read_bytes()
    os.sync()
