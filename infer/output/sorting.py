"""Copying images into a folder for each class."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path, PurePath

from uda.atomic import atomic_path, locked
from uda.errors import InputError
from uda.images import Sample, usual_suffix

UNSURE = "unsure"
# What some file system refuses or gives a meaning to. A leading dot would hide the folder, or climb out of its parent.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\:*?"<>|]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(?=(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$))", re.IGNORECASE)
_LONGEST_STEM = 200  # bytes, of the 255 that a name may have


class Sorter:
    """It only ever adds files. `inputs` are the places that the images come from."""

    def __init__(self, root: Path, classes: Sequence[str], inputs: Iterable[str]) -> None:
        self._root = root
        self._folders = dict(zip([*classes, None], map(root.joinpath, folder_names([*classes, UNSURE])), strict=True))
        folders, places = {folder.resolve() for folder in self._folders.values()}, map(Path, inputs)
        for place in (place.resolve() for place in places if place.is_dir()):
            if root.resolve().is_relative_to(place) or folders & {place, *place.parents}:
                raise InputError(f"Sorting into {root} would put copies among the images in {place}. Choose another.")
        for path in (*root.parents, root, *self._folders.values()):
            if path.exists() and not path.is_dir():
                raise InputError(f"Cannot sort into {root}, since {path} is a file. Give --sort-into another folder.")

    def holds_files(self) -> bool:
        return any(folder.is_dir() and any(folder.iterdir()) for folder in self._folders.values())

    def add(self, sample: Sample, label: str | None) -> None:
        """Copy an image, under its own name unless another image has that. No `label` means that it is unsure."""
        data, folder, name = sample.read(), self._folders[label], PurePath(sample.name)
        stem, suffix = (name.stem, name.suffix) if isinstance(sample.content, str) else _name_of_row(name.name, data)
        stem, suffix = _safe(stem), _UNSAFE.sub("_", suffix[1:])[:20]
        # By content, so that thousands of images with one name need no search for a free number.
        mark = hashlib.sha256(data).hexdigest()[:8]
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):  # shards may sort into one folder at once
            for attempt in count():
                ending = ("", f"-{mark}")[attempt] if attempt < 2 else f"-{mark}-{attempt}"
                path = folder / f"{stem}{ending}.{suffix}".removesuffix(".")
                if not os.path.lexists(path):
                    with atomic_path(path, durable=False) as temporary:
                        temporary.write_bytes(data)
                    return
                if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
                    return


def folder_names(names: Sequence[str]) -> list[str]:
    """A name for each that is safe and its own, even where case does not count. One that is safe already is kept."""
    chosen: dict[int, str] = {}
    taken: set[str] = set()
    for place in sorted(range(len(names)), key=lambda place: _safe(names[place]) != names[place]):
        safe = _safe(names[place])
        numbered = (safe if number == 1 else f"{safe}-{number}" for number in count(1))
        chosen[place] = next(name for name in numbered if _folded(name) not in taken)
        taken.add(_folded(chosen[place]))
    return [chosen[place] for place in range(len(names))]


def _safe(name: str) -> str:
    short = _UNSAFE.sub("_", name).encode()[:_LONGEST_STEM].decode(errors="ignore")
    return "_" + short if not short or _DEVICE.match(short) else short


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _name_of_row(name: str, data: bytes) -> tuple[str, str]:
    """An image in a table has no file, so it may have no suffix."""
    suffix = f".{usual_suffix(data)}"
    return name.removesuffix(suffix), suffix
