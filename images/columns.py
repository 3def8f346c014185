"""Which column of a manifest or dataset holds the images, and which the labels."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from uda.errors import InputError
from uda.text import listed, printable

_IMAGE_NAME = re.compile(r"(image|img|photo|picture)?(file)?(path|name)?s?")
_LABEL_NAME = re.compile(r"(labels?|class|cls|category|target)(name|id|idx|index)?")
_ID_NAMES = re.compile(r"(image|img|photo|picture|file)id"), re.compile(r"id|idcode|uuid|guid")
_BOOKKEEPING_NAME = re.compile(r"(image|img)?(id|idx|index)|indexlevel0|unnamed:0|split|subset|fold|domain|key|url")
_MARK = re.compile(r"(?:(1)|0)(?:[.,]0+)?(?:e\+?0+)?|(true)|false|", re.IGNORECASE)
_PREVIEW = 50

Cells = Callable[[list[str]], Iterable[Sequence[str]]]  # every row's, in the named columns


def is_image_heading(name: str, chosen: str | None = None) -> bool:
    """Whether a column is the one the user chose, or else has a usual name: `image`, `path`, `File name`."""
    if chosen is not None:
        return name.casefold() in map(str.casefold, _alternatives(chosen))
    return _plain(name) not in ("", "s") and _IMAGE_NAME.fullmatch(_plain(name)) is not None


def is_id_heading(name: str) -> bool:
    return any(pattern.fullmatch(_plain(name)) for pattern in _ID_NAMES)


def image_column(names: Sequence[str], likely: Sequence[str], chosen: str | None, where: str, *, ids: bool) -> str:
    """`likely` are the columns whose type or values look like images. With `ids`, a column of those will do."""
    candidates = [name for name in likely or names if is_image_heading(name)] or likely
    for pattern in _ID_NAMES if ids else ():
        candidates = candidates or [name for name in names if pattern.fullmatch(_plain(name))]
    return _pick("image", names, candidates, chosen, where)


def label_columns(
    names: Sequence[str], likely: Sequence[str], chosen: str | None, where: str, cells: Cells
) -> list[str]:
    """The one column of labels, or else the several of a table that has a column for each class.

    `names` leaves out the image column. `likely` are the columns whose type says that they are classes.
    """
    usual = [name for name in names if name in likely or _LABEL_NAME.fullmatch(_plain(name))]
    others = [name for name in names if not _BOOKKEEPING_NAME.fullmatch(_plain(name))]
    named = [name for name in usual if _plain(name) == "label"]
    if chosen is None and not (named or likely) and len(names) > 1:
        classes = _class_columns(list(names), usual, others, cells)
        if len(classes) > 1:
            return classes
    return [_pick("label", names, named or usual or others, chosen, where)]


def _class_columns(names: list[str], usual: list[str], others: list[str], cells: Cells) -> list[str]:
    first = list(islice(cells(names), _PREVIEW))
    binary = [name for at, name in enumerate(names) if _are_marks([row[at] for row in first if row[at]])]
    plain = {name for name in binary if name in others and name not in usual}
    if not plain or len(binary) < 2 or not set(usual) <= set(binary):
        return []
    # The whole table, since one that is sorted by class shows a single class in its first rows.
    rows = Counter(
        frozenset(name for name, cell in zip(binary, row, strict=True) if _mark(cell)) for row in cells(binary)
    )

    def is_class(name: str) -> bool:
        """One may be named like another kind of column, as `target`, `key` and `fold` are."""
        marked = sum(count for row, count in rows.items() if name in row)
        shared = sum(count for row, count in rows.items() if name in row and row & plain)
        return name in plain or shared < 0.1 * marked

    classes = list(filter(is_class, binary))
    single = sum(count for row, count in rows.items() if len(row.intersection(classes)) == 1)
    # Beside other columns, a few of yes or no are more often attributes than classes.
    alone = not usual and plain == set(others) and len(plain) > 1
    return classes if any(rows) and set(usual) <= set(classes) and (alone or single >= 0.9 * rows.total()) else []


def _are_marks(cells: list[str]) -> bool:
    """A stray cell must not cost its class: the row is named later."""
    return sum(_mark(cell) is not None for cell in cells) >= 0.8 * len(cells)


def _mark(cell: str) -> bool | None:
    match = _MARK.fullmatch(cell)
    return any(match.groups()) if match else None


def marked_class(classes: Sequence[str], cells: Sequence[str], row: str) -> str:
    """The class that a `row` of a table with a column for each marks with 1, or nothing if it marks none."""
    marks = list(map(_mark, cells))
    if None in marks:
        place = marks.index(None)
        raise InputError(
            f"{printable(row)} has {listed([cells[place]])} under {listed([classes[place]])}. With a column for each "
            "class, the cells must be 0 or 1. If one column holds the labels, name it with --label-column."
        )
    marked = [name for name, mark in zip(classes, marks, strict=True) if mark]
    if len(marked) > 1:
        raise InputError(
            f"{printable(row)} has a 1 under several classes, {listed(marked)}. An image has one class: "
            "correct or remove that row."
        )
    return marked[0] if marked else ""


def cell_text(value: object) -> str:
    """A typed value as a manifest would hold it. Empty for a missing one, and for the number -1, which means that."""
    if isinstance(value, float) and value.is_integer():  # pandas makes floats of whole numbers with gaps
        value = int(value)
    return "" if value is None or value == -1 or value != value else str(value).strip()


def _pick(role: str, names: Sequence[str], candidates: Sequence[str], chosen: str | None, where: str) -> str:
    if chosen is not None:
        candidates = []
        for one in _alternatives(chosen):
            candidates = (
                candidates or [n for n in names if n == one] or [n for n in names if n.casefold() == one.casefold()]
            )
    if len(candidates) == 1:
        return candidates[0]
    where = printable(where)
    if candidates:
        raise InputError(f"The {role}s in {where} could be any of {listed(candidates)}. Pick one with --{role}-column.")
    missing = f"{where} has no {role} column{'' if chosen is None else ' named ' + listed([chosen])}."
    if not names:
        raise InputError(f"{missing} Add one, or pass an input that has {role}s.")
    raise InputError(f"{missing} Pick one of {listed(names, 30)} with --{role}-column.")


def _alternatives(chosen: str) -> list[str]:
    """One flag serves every input, so it may list a name for each: `img,photo`."""
    return [chosen, *map(str.strip, chosen.split(","))]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
