"""Listing the files under a folder: in sorted order, each once, in a few bytes a name."""

import heapq
import os
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from uda.errors import InputError
from uda.text import printable

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".tif", ".tiff"),
)
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_NAMES_PER_BLOCK = 256
_NAMES_PER_SORT = 16_384


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


class PackedNames:
    """A list of names, kept compressed. As strings, the names of a million files would take 100 MB."""

    def __init__(self, names: Iterable[str]) -> None:
        self._blocks: list[bytes] = []
        self._count = 0
        remaining = iter(names)
        while block := list(islice(remaining, _NAMES_PER_BLOCK)):
            self._blocks.append(zlib.compress(os.fsencode("\0".join(block)), 1))
            self._count += len(block)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        for block in self._blocks:
            yield from os.fsdecode(zlib.decompress(block)).split("\0")


def walk(root: Path, suffixes: tuple[str, ...]) -> Iterator[str]:
    """The paths, relative to `root` and with forward slashes, of the visible files that end in one of `suffixes`."""
    top = _real(str(root), folder=True)
    linked: set[int] = set()  # hashes of the real paths reached through links, at a third of the paths' memory

    def is_repeat(real: str, folder: str) -> bool:
        if real.endswith(os.sep) and (top.startswith(real) or folder.startswith(real)):
            return True  # a link upwards is a loop, and would bring in the folder's neighbours too
        inside = real.startswith(top) and not any(map(_is_ignored, Path(real[len(top) :]).parts))
        found_directly = inside and real.lower().endswith((*suffixes, os.sep)) and os.path.exists(real)  # noqa: PTH110
        if found_directly or hash(real) in linked:
            return True
        linked.add(hash(real))
        return False

    # An explicit stack, because folders can nest deeper than Python recurses.
    stack = [("", top, False, _sorted_entries(top, suffixes))]
    while stack:
        prefix, folder, through_link, entries = stack[-1]
        for entry in entries:
            name, _, link = entry.partition("//")
            is_folder = link.startswith("/") or name.endswith("/")
            name = name.rstrip("/")
            real = folder + name + os.sep * is_folder
            if link:
                real = _real(real, is_folder)
            if (link or through_link) and is_repeat(real, folder):
                continue
            if is_folder:
                stack.append((f"{prefix}{name}/", real, bool(link) or through_link, _sorted_entries(real, suffixes)))
                break
            yield prefix + name
        else:
            stack.pop()


def _real(path: str, folder: bool) -> str:
    return os.path.realpath(path).rstrip(os.sep) + os.sep * folder


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _sorted_entries(folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """A merge sort over packed runs, so that a huge flat folder is never held as strings."""
    entries = _entries(folder, suffixes)
    runs = []
    while len(run := sorted(islice(entries, _NAMES_PER_SORT))) == _NAMES_PER_SORT:
        runs.append(PackedNames(run))
    return heapq.merge(*runs, run)


def _entries(folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """Names, with `/` after a folder and then `//link` after a link: marks that no name can contain."""
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if _is_ignored(entry.name):
                    continue
                link = "//link" if entry.is_symlink() else ""
                if os.path.isdir(entry) if link else entry.is_dir():  # noqa: PTH112 (False for a link to itself)
                    yield f"{entry.name}/{link}"
                elif entry.name.lower().endswith(suffixes) and (link or entry.is_file()):
                    yield entry.name + link
    except OSError as error:
        raise InputError(
            f"Cannot list the folder {printable(folder)}: {error.strerror}. Make it readable, or move it away."
        ) from error
