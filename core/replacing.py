"""Replacing a file that the user named only if uda wrote it, and nobody has changed it since.

A CSV file has no room for a checksum, and a second file beside it would be litter. So the checksum goes into the
last digits of the modification time, which that sets back by under a tenth of a second. It stays with the file on any
machine, and through any move that keeps file times. Where it is lost, the file counts as the user's: the safe mistake.
"""

import filecmp
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from uda.atomic import atomic_path
from uda.errors import InputError

_TICK = 100  # nanoseconds: the finest time that NTFS keeps
_SEALS = 10**6


class NotOurs(InputError):
    def __init__(self, path: Path, advice: str = "Name another file, or replace it with --overwrite.") -> None:
        super().__init__(f"{path} is already there, and is not as uda left it: it may hold your work. {advice}")


def is_replaceable(path: Path) -> bool:
    """Whether nothing is there, or an empty file, or one that `sealed_path` wrote and that is still the same."""
    if not path.is_file():
        return not path.exists()
    status = path.stat()
    return not status.st_size or status.st_mtime_ns // _TICK % _SEALS == _seal(path)


@contextmanager
def sealed_path(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """As `atomic_path`, but it raises `NotOurs` sooner than lose anything, unless told to `overwrite`.

    That is decided last, since the file may be edited meanwhile. Ask `is_replaceable` first, to spare the work.
    """
    with atomic_path(path) as temporary:
        yield temporary
        status = temporary.stat()
        ticks = status.st_mtime_ns // _TICK
        with suppress(PermissionError):  # some mounts keep their own times
            os.utime(temporary, ns=(status.st_atime_ns, (ticks - (ticks - _seal(temporary)) % _SEALS) * _TICK))
        if not (overwrite or is_replaceable(path) or filecmp.cmp(path, temporary, shallow=False)):
            raise NotOurs(path)


def _seal(path: Path) -> int:
    with path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()) % _SEALS
