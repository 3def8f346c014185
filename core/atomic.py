"""Writing a file so that it is either whole or absent, whenever the process dies."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A unique name beside `path` to write to. It becomes `path` if the block succeeds, and is removed if not."""
    temporary = path.with_name(f"{_prefix(path)}.{secrets.token_hex(8)}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of `path` left behind. The caller must know that none is still at work."""
    for leftover in path.parent.glob(f"{glob.escape(_prefix(path))}.{'[0-9a-f]' * 16}.tmp"):
        leftover.unlink(missing_ok=True)


def _prefix(path: Path) -> str:
    return "." + os.fsdecode(os.fsencode(path.name)[:200])  # leaves room within the 255 bytes that a name may have
