"""Text files that name images: CSV and JSON Lines manifests, and the `path label` lists that benchmarks ship."""

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from uda.errors import InputError
from uda.images.columns import cell_text, image_column, is_id_heading, is_image_heading, label_columns, marked_class
from uda.images.formats import IMAGE_SUFFIXES, is_image_name
from uda.images.locating import image_folder
from uda.images.repeats import each_file_once
from uda.images.samples import ImageSet, ReadOptions, Sample
from uda.text import listed, printable

Rows = Callable[[], Iterator[tuple[str, str]]]  # each a path and a label, either of which may be empty
Lines = Callable[[], Iterator[tuple[int, list[str]]]]  # each its number in the file, and its cells

_PREVIEW = 50  # rows looked at to learn a file's layout
_SUFFIX = f"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_DELIMITED = re.compile(rf'{_SUFFIX}"?[,;]', re.IGNORECASE)
# Paths may hold spaces (Office-Home's do), so the suffix marks where one ends. Ids have none.
_LIST_LINES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(.*?{_SUFFIX})\s+(-?\d+(?:\s.*)?)",
        rf"(.*{_SUFFIX})(?:\s+(.*))?",
        r"(\d+)\s+(.*)",
        r"(.*?)\s*\t\s*(.*)",
        r"(.*\S)\s+(\S+)",
    )
]
_FORMULA_GUARD = re.compile(r"^'(?=[=+@-])")  # what keeps a spreadsheet from running a cell, as uda writes it too
_NUMBERS = re.compile(r"-?[\d.]+(\s+-?[\d.]+)+")
_NUMBER_AND_MORE = re.compile(r"-?\d+\s.*|.*\s-?\d+(\.\d+|\s+-?[\d.]+)")


def open_csv(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    return _open_table(given, *_csv_table(given, options), labels, options)


def open_json_lines(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    path = Path(given).absolute()
    header = _keys(path)

    def lines() -> Iterator[tuple[int, list[str]]]:
        for line, row in _objects(path):
            yield line, [cell_text(row.get(key)) for key in header]

    nested = {key for _, row in islice(_objects(path), _PREVIEW) for key in row if isinstance(row[key], list | dict)}
    return _open_table(given, header, lines, labels, options, nested)


def headings(given: str, options: ReadOptions) -> list[str]:
    """Of a CSV or JSON Lines file."""
    return _keys(Path(given)) if given.lower().endswith(".jsonl") else _csv_table(given, options)[0]


def open_list(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    path, chosen = Path(given).absolute(), options.label_column or ""
    column = int(chosen) if chosen.isdecimal() and int(chosen) > 1 else None

    def lines() -> Iterator[str]:
        with _text(path) as file:
            yield from (line for line in map(str.strip, file) if line and not line.startswith("# "))

    top = list(islice(lines(), _PREVIEW))
    words = re.split(r"[\s,;]+", top[0]) if top else []
    headed = any(_is_heading(word, options.image_column) for word in words[:1]) and not any(map(is_image_name, words))
    if (headed and re.search("[\t,;]", top[0])) or (top and all(map(_DELIMITED.search, top))):
        return open_csv(given, labels, options)  # a table, as a spreadsheet saves one under "Text"

    def rows() -> Iterator[tuple[str, str]]:
        for line in islice(lines(), headed, None):
            matches = filter(None, (pattern.fullmatch(line) for pattern in _LIST_LINES))
            name, label = match.groups("") if (match := next(matches, None)) else (line, "")
            if column:
                label = _cell(_columns(label), column - 2)
            yield name, "" if label == "-1" else label

    if labels and not column:
        _check_one_label(given, rows)
    return _image_set(given, rows, labels, options)


def _columns(label: str) -> list[str]:
    return [cell.strip() for cell in label.split("\t" if "\t" in label else None)]


def _check_one_label(given: str, rows: Rows) -> None:
    """`golden retriever` and `7 up` are labels. Several numbers, or a number and more on every line, are columns."""
    first_rows = {label: name for name, label in rows() if label}
    split = [label for label in first_rows if "\t" in label or _NUMBERS.fullmatch(label)]
    if not split and all(map(_NUMBER_AND_MORE.fullmatch, first_rows)):
        split = list(first_rows)
    if split:
        first, *extra = _columns(split[0])
        raise InputError(
            f"{printable(given)} has an extra column, a third: after {printable(first_rows[split[0]])} come "
            f"{listed([first])} and then {listed([' '.join(extra)])}. Pick the labels with --label-column 2 or 3. "
            "If the two are one label, use a CSV manifest."
        )


def _csv_table(given: str, options: ReadOptions) -> tuple[list[str], Lines]:
    path = Path(given).absolute()
    with _text(path) as file:
        first = list(islice(filter(str.strip, file), _PREVIEW))
    share = {mark: sum(mark in line for line in first) / max(len(first), 1) for mark in ",;\t|"}
    delimiter = max(share, key=share.__getitem__) if max(share.values()) > 0.5 else ","
    preview = [cells for _, cells in islice(_records(path, delimiter), _PREVIEW)]
    if not preview:
        raise InputError(f"{printable(given)} is empty. List an image a row, under a header such as 'path,label'.")
    header, start = _header(preview, options.image_column)

    def lines() -> Iterator[tuple[int, list[str]]]:
        for line, cells in islice(_records(path, delimiter), start, None):
            if any(cells[len(header) :]):
                raise InputError(
                    f"Line {line} of {printable(given)} has more cells than the header's {len(header)}. "
                    f"Put double quotes around values that contain {delimiter!r}."
                )
            if cells != header:  # files that were joined end to end repeat it
                yield line, cells

    return header, lines


def _open_table(
    given: str, header: list[str], lines: Lines, labels: bool, options: ReadOptions, nested: Iterable[str] = ()
) -> ImageSet:
    """`nested` are the columns that hold lists or objects."""
    first, names = [cells for _, cells in islice(lines(), _PREVIEW)], [name for name in header if name]
    if not first:
        raise InputError(f"{printable(given)} lists no images. Give it a row for each image.")

    if header == ["file", "label"]:  # as `uda sample` writes it. The column flags are then meant for another input.
        options = ReadOptions(image_root=options.image_root)

    def columns(names: list[str]) -> Iterator[list[str]]:
        places = list(map(header.index, names))
        return ([_cell(cells, place) for place in places] for _, cells in lines())

    headed = header != _numbered(header)
    likely = [name for name in names if any(is_image_name(_cell(cells, header.index(name))) for cells in first)]
    image = image_column(names, likely if likely or headed else names[:1], options.image_column, given, ids=True)
    chosen = []
    if labels:
        # With no header there are no names for columns to give to classes.
        values = columns if headed else lambda _: iter([])
        chosen = label_columns([name for name in names if name != image], [], options.label_column, given, values)
    if lists := [name for name in chosen if name in nested]:
        raise InputError(
            f"The column {listed(lists)} of {printable(given)} holds lists or objects, not one class a row. "
            "Pick another with --label-column."
        )
    image_at, label_at = header.index(image), [header.index(name) for name in chosen]

    def rows() -> Iterator[tuple[str, str]]:
        for line, cells in lines():
            name, values = _cell(cells, image_at), [_cell(cells, index) for index in label_at]
            if len(values) > 1:
                values = [marked_class(chosen, values, f"Line {line} of {given} ({name})")]
            yield name, _FORMULA_GUARD.sub("", _cell(values, 0))

    return _image_set(given, rows, labels, options)


def _image_set(given: str, rows: Rows, labels: bool, options: ReadOptions) -> ImageSet:
    count = unlabelled = 0
    for _, label in rows():
        count += 1
        unlabelled += labels and not label
    folder = image_folder(given, list(islice((name for name, _ in rows() if name), 20 * _PREVIEW)), options.image_root)

    def samples() -> Iterator[Sample]:
        for number, (name, label) in enumerate(rows()):
            if labels and not label:
                continue
            if not name:
                yield Sample(f"{given}#{number}", label if labels else None, None)
                continue
            name = folder.find(name)
            yield Sample(_inside(folder.shown, name), label if labels else None, _inside(folder.real, name))

    images = ImageSet(samples, count - unlabelled, [str(Path(given).absolute())], unlabelled)
    return each_file_once(images, given) if labels else images


def _inside(folder: Path, name: str) -> str:
    """`str(folder / name)`, which for the usual tidy name would take most of a pass over the manifest."""
    tidy = folder.name and os.path.normpath(name) == name
    return os.path.join(folder, name) if tidy else str(folder / name)  # noqa: PTH118


def _objects(path: Path) -> Iterator[tuple[int, dict[str, object]]]:
    with _text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise InputError(
                    f"Line {number} of {printable(str(path))} is not a JSON object. "
                    'Put one on each line, such as {"file_name": "a.jpg", "label": "cat"}.'
                )
            yield number, row


def _keys(path: Path) -> list[str]:
    keys = list({key: None for _, row in _objects(path) for key in row})
    if not keys:
        raise InputError(f"{printable(str(path))} is empty. Put a JSON object for each image on a line of its own.")
    return keys


def _header(preview: list[list[str]], chosen: str | None) -> tuple[list[str], int]:
    """The column names and the index of the first row of data. Title rows may come first, or no header at all."""
    first_image = next((i for i, cells in enumerate(preview) if any(map(is_image_name, cells))), None)
    if first_image == 0:
        return _numbered(preview[0]), 0
    if first_image is None:  # bare ids, among which a class may be named like a heading
        for index, cells in enumerate(preview):
            if sum(map(bool, cells)) > 1 and any(_is_heading(cell, chosen) for cell in cells):
                return cells, index + 1
        top, *rest = preview
        if len(top) == 2 and any(cells != top and cells[1:] == top[1:] for cells in rest):  # no heading is a label too
            return _numbered(top), 0
    above = preview[:first_image]
    named = [i for i, cells in enumerate(above) if any(is_image_heading(cell, chosen) for cell in cells)]
    index = max(named or range(len(above)), key=lambda i: sum(map(bool, above[i])))
    return above[index], index + 1


def _is_heading(cell: str, chosen: str | None) -> bool:
    return not cell.isdecimal() and (is_image_heading(cell, chosen) or is_id_heading(cell))


def _numbered(cells: list[str]) -> list[str]:
    return [str(number + 1) for number in range(len(cells))]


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
