"""Listing the files under a folder: in sorted order, each once."""

import os
from collections.abc import Iterator
from pathlib import Path

from uda.errors import InputError
from uda.images.formats import is_image_name
from uda.text import printable

_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def walk(root: Path) -> Iterator[str]:
    """The paths, relative to `root` and with forward slashes, of the visible files."""
    top = _real(str(root), folder=True)
    linked: set[int] = set()  # hashes of the real paths reached through links, at a third of the paths' memory

    def is_repeat(real: str, folder: str, kind: str) -> bool:
        if real.endswith(os.sep) and (top.startswith(real) or folder.startswith(real)):
            return True  # a link upwards is a loop, and would bring in the folder's neighbours too
        inside = real.startswith(top) and not any(map(_is_ignored, Path(real[len(top) :]).parts))
        found_directly = inside and _kind(real) == kind and os.path.exists(real)  # noqa: PTH110
        if found_directly or hash((real, kind)) in linked:
            return True
        linked.add(hash((real, kind)))
        return False

    # An explicit stack, because folders can nest deeper than Python recurses.
    stack = [("", top, False, iter(sorted(_entries(top))))]
    while stack:
        prefix, folder, through_link, entries = stack[-1]
        for entry in entries:
            name, _, link = entry.partition("//")
            is_folder = link.startswith("/") or name.endswith("/")
            name = name.rstrip("/")
            real = folder + name + os.sep * is_folder
            if link:
                real = _real(real, is_folder)
            if (link or through_link) and is_repeat(real, folder, _kind(name + os.sep * is_folder)):
                continue
            if is_folder:
                inside = iter(sorted(_entries(real)))
                stack.append((f"{prefix}{name}/", real, bool(link) or through_link, inside))
                break
            yield prefix + name
        else:
            stack.pop()


def _real(path: str, folder: bool) -> str:
    return os.path.realpath(path).rstrip(os.sep) + os.sep * folder


def _kind(path: str) -> str:
    """A link's name can make an image of a file that is not named like one, as in a download cache."""
    return "folder" if path.endswith(os.sep) else "image" if is_image_name(path) else Path(path).suffix


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _entries(folder: str) -> Iterator[str]:
    """Names, with `/` after a folder and then `//link` after a link: marks that no name can contain."""
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if _is_ignored(entry.name):
                    continue
                link = "//link" if entry.is_symlink() else ""
                if os.path.isdir(entry) if link else entry.is_dir():  # noqa: PTH112 (False for a link to itself)
                    yield f"{entry.name}/{link}"
                elif link or entry.is_file():
                    yield entry.name + link
    except OSError as error:
        raise InputError(
            f"Cannot list the folder {printable(folder)}: {error.strerror}. Make it readable, or move it away."
        ) from error
