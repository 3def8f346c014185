"""Writing a file so that it is either whole or absent, whenever the process dies."""

import glob
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """A unique name beside `path` to write to. It becomes `path` if the block succeeds, and is removed if not.

    A file that is `durable` is whole after a power cut too, which costs a wait for the disk.
    """
    temporary = path.with_name(f"{_prefix(path)}.{secrets.token_hex(8)}.tmp")
    try:
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Take turns with other processes at changing a folder. The lock is on the folder itself, and leaves no file."""
    if sys.platform == "win32":  # it cannot open a folder
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of `path` left behind. The caller must know that none is still at work."""
    for leftover in path.parent.glob(f"{glob.escape(_prefix(path))}.{'[0-9a-f]' * 16}.tmp"):
        leftover.unlink(missing_ok=True)


def _prefix(path: Path) -> str:
    return "." + os.fsdecode(os.fsencode(path.name)[:200])  # leaves room within the 255 bytes that a name may have
