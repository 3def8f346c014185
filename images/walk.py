"""Listing the files under a folder: in sorted order, each once."""

import os
from collections.abc import Iterator
from pathlib import Path

from uda.errors import InputError
from uda.text import printable

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".tif", ".tiff"),
)
_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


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
    stack = [("", top, False, iter(sorted(_entries(top, suffixes))))]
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
                inside = iter(sorted(_entries(real, suffixes)))
                stack.append((f"{prefix}{name}/", real, bool(link) or through_link, inside))
                break
            yield prefix + name
        else:
            stack.pop()


def _real(path: str, folder: bool) -> str:
    return os.path.realpath(path).rstrip(os.sep) + os.sep * folder


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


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
