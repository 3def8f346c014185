"""Text files that name images: CSV manifests, and the `path label` lists in which benchmarks are shipped."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from uda.errors import InputError
from uda.images.columns import image_column, is_image_heading, label_column
from uda.images.samples import ImageSet, ReadOptions, Sample
from uda.images.walk import IMAGE_SUFFIXES, is_image_name
from uda.text import listed, printable

Rows = Callable[[], Iterator[tuple[str, str]]]  # each a path and a label, either of which may be empty

_PREVIEW = 50  # rows looked at to learn a file's layout
_LIST_LINE = re.compile(rf"(.*(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(?:\s+(.*))?", re.IGNORECASE)


def open_csv(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    path = Path(given).absolute()
    with _text(path) as file:
        lines = list(islice(filter(str.strip, file), _PREVIEW))
    share = {mark: sum(mark in line for line in lines) / max(len(lines), 1) for mark in ",;\t|"}
    delimiter = max(share, key=share.__getitem__) if max(share.values()) > 0.5 else ","
    preview = [cells for _, cells in islice(_records(path, delimiter), _PREVIEW)]
    if not preview:
        raise InputError(f"{printable(given)} is empty. List an image a row, under a header such as 'path,label'.")
    header, start = _header(preview, options.image_column)
    names = [name for name in header if name]
    likely = [
        name for i, name in enumerate(header) if name and any(is_image_name(_cell(r, i)) for r in preview[start:])
    ]
    image = image_column(names, likely, options.image_column, given)
    label = label_column([n for n in names if n != image], [], options.label_column, given) if labels else None
    image_at, label_at = header.index(image), header.index(label) if label else None

    def rows() -> Iterator[tuple[str, str]]:
        for line, cells in islice(_records(path, delimiter), start, None):
            if any(cells[len(header) :]):
                raise InputError(
                    f"Line {line} of {printable(given)} has more cells than the header's {len(header)}. "
                    f"Put double quotes around values that contain {delimiter!r}."
                )
            if cells != header:  # files that were joined end to end repeat it
                yield _cell(cells, image_at), "" if label_at is None else _cell(cells, label_at)

    return _image_set(given, rows, labels)


def open_list(given: str, labels: bool) -> ImageSet:
    path = Path(given).absolute()

    def rows() -> Iterator[tuple[str, str]]:
        with _text(path) as file:
            for line in map(str.strip, file):
                if line and not line.startswith("# "):
                    # Paths may hold spaces (Office-Home's do), so the suffix marks where one ends.
                    match = _LIST_LINE.fullmatch(line)
                    name, label = match.groups("") if match else [*line.rsplit(maxsplit=1), ""][:2]
                    yield name, "" if label == "-1" else label

    return _image_set(given, rows, labels)


def _image_set(given: str, rows: Rows, labels: bool) -> ImageSet:
    count = unlabelled = 0
    for _, label in rows():
        count += 1
        unlabelled += labels and not label
    shown = _base_folder(given, list(islice((name for name, _ in rows() if name), 20 * _PREVIEW)))
    base = shown.resolve()

    def samples() -> Iterator[Sample]:
        for number, (name, label) in enumerate(rows()):
            if labels and not label:
                continue
            if not name:
                yield Sample(f"{given}#{number}", label if labels else None, None)
                continue
            name = _portable(base, name)
            yield Sample(str(shown / name), label if labels else None, str(base / name))

    return ImageSet(samples, count - unlabelled, [str(Path(given).absolute())], unlabelled)


def _base_folder(given: str, names: list[str]) -> Path:
    """Benchmarks keep their lists in a folder beside the images, and scripts write paths as they saw them."""
    if not names:
        raise InputError(f"{printable(given)} lists no images. Give it a row for each image.")
    own = Path(given).parent
    for base in (own, own / ".." if own.name in ("", "..") else own.parent, Path()):
        if any(_exists(base / _portable(base, name)) for name in names):
            return base
    raise InputError(
        f"The images that {printable(given)} lists ({listed(names, 2)}) do not exist. "
        "Paths must be absolute, or relative to that file's folder, the folder above it or the working folder."
    )


def _portable(base: Path, name: str) -> str:
    return name.replace("\\", "/") if "\\" in name and not _exists(base / name) else name


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _header(preview: list[list[str]], chosen: str | None) -> tuple[list[str], int]:
    """The column names and the index of the first row of data. Title rows may come first, or no header at all."""
    first_image = next((i for i, cells in enumerate(preview) if any(map(is_image_name, cells))), None)
    if first_image == 0:
        return [str(number + 1) for number in range(len(preview[0]))], 0
    above = preview[:first_image]
    named = [i for i, cells in enumerate(above) if any(is_image_heading(cell, chosen) for cell in cells)]
    index = max(named or range(len(above)), key=lambda i: sum(map(bool, above[i])))
    return above[index], index + 1


def _records(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with _text(path) as file:
        reader = csv.reader(_without_trailing_spaces(file), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(
                f"Line {reader.line_num} of {printable(str(path))} is not valid CSV ({error}). "
                "Look for an unclosed double quote on or above it."
            ) from error


def _without_trailing_spaces(lines: Iterable[str]) -> Iterator[str]:
    return (line.rstrip() + "\n" for line in lines)


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


@contextmanager
def _text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{printable(str(path))} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8').") from error
    except OSError as error:
        raise InputError(f"Cannot read {printable(str(path))}: {error.strerror}.") from error
