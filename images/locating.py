"""Finding the files that a manifest names, with the same result from every working folder."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from uda.errors import InputError
from uda.images.formats import is_image_name
from uda.images.walk import walk
from uda.text import listed, printable


class ImagesNotFound(InputError):
    """None of the images that a manifest lists is there."""


class ImageFolder:
    """Where a manifest's paths start. A path may lack its suffix, as the ids in a competition's table do."""

    def __init__(self, shown: Path) -> None:
        self.shown, self.real = shown, shown.resolve()
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str) -> str:
        """The file's path from this folder, or else `name`, which will be listed as unreadable."""
        if "\\" in name and not _exists(self.real / name):
            name = name.replace("\\", "/")
        files = self._matches(name)
        if not files and name.endswith(".0"):  # pandas writes whole numbers so, in a column that has a gap
            files = self._matches(name.removesuffix(".0"))
        if len(files) > 1:
            raise InputError(
                f"In {printable(str(self.shown))}, {listed([name])} could be any of {listed(sorted(files))}. "
                "Give whole file names, or an --image-root that holds only one of them."
            )
        return files[0] if files else name

    def holds(self, name: str) -> bool:
        return _exists(self.real / self.find(name))

    def _matches(self, name: str) -> list[str]:
        if is_image_name(name) or _exists(self.real / name):
            return []
        folder, slash, stem = name.rpartition("/")
        if folder not in self._listings:
            try:
                self._listings[folder] = _by_stem(os.listdir(self.real / folder))  # noqa: PTH208 (names are enough)
            except (OSError, ValueError):
                self._listings[folder] = {}
        return [folder + slash + file for file in self._listings[folder].get(stem, [])]


class ImageTree(ImageFolder):
    """A bare name may be at any depth, as where a download comes in several parts."""

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        return _by_stem(list(walk(self.real)))

    def _matches(self, name: str) -> list[str]:
        if not is_image_name(name):
            return self._index.get(name, [])
        files = self._index.get(_stem(name), [])
        if PureWindowsPath(name).root and not _exists(Path(name)):  # a whole path, from another machine
            return sorted((file for file in files if name.endswith(f"/{file}")), key=len)[-1:]
        return [file for file in files if file.rpartition("/")[2] == name]


def image_folder(given: str, names: Sequence[str], root: str | None) -> ImageFolder:
    """The place that holds the most of a manifest's first `names`. Benchmarks keep their lists beside the images."""
    if not names:
        raise InputError(f"{printable(given)} lists no images. Give it a row for each image.")
    own = Path(given).parent
    above = [own]
    for _ in own.resolve().parents:
        above.append(above[-1] / ".." if above[-1].name in ("", "..") else above[-1].parent)
    searches: list[list[ImageFolder]] = [[ImageFolder(folder) for folder in above]]
    if root is not None:  # the run's other manifest may lie beside its images, and need none
        shown = checked_root(root)
        searches.insert(0, [ImageFolder(shown), ImageTree(shown)])
    for places in searches:
        best, most = None, 0
        for place in places:
            if most < len(names) and (count := sum(map(place.holds, names))) > most:
                best, most = place, count
        if best:
            return best
    where = "its folder or any above it" + ("" if root is None else f", nor in {printable(root)}")
    raise ImagesNotFound(
        f"The images that {printable(given)} lists ({listed(names, 2)}) do not exist in {where}. "
        "Say which folder holds them with --image-root DIR."
    )


def checked_root(root: str) -> Path:
    """As a person would write it from here."""
    folder, here = Path(root), Path.cwd()
    if not folder.is_dir():
        raise InputError(f"No such folder: '{printable(str(folder))}' (given as --image-root).")
    return folder.relative_to(here) if folder.is_relative_to(here) else folder


def _by_stem(files: list[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for file in files:
        if is_image_name(file):
            found[_stem(file)].append(file)
    # Spreadsheets and pandas drop the zeros that an id begins with.
    return {stem.lstrip("0") or "0": same for stem, same in found.items() if stem.isdecimal()} | found


def _stem(file: str) -> str:
    return file.rpartition("/")[2].rpartition(".")[0]


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False
