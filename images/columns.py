"""Which column of a manifest or dataset holds the images, and which the labels."""

import re
from collections.abc import Callable, Sequence

from uda.errors import InputError
from uda.text import listed, printable

_IMAGE_NAME = re.compile(r"(image|img|photo|picture)?(file)?(path|name)?s?")
_LABEL_NAME = re.compile(r"(labels?|class|cls|category|target)(name|id|idx|index)?")
_ID_NAMES = re.compile(r"(image|img|photo|picture|file)id"), re.compile(r"id|idcode|uuid|guid")
_BOOKKEEPING_NAME = re.compile(r"(image|img)?(id|idx|index)|indexlevel0|unnamed:0|split|subset|fold|domain|key|url")
_MARKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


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
    names: Sequence[str], likely: Sequence[str], chosen: str | None, where: str, preview: Callable[[str], list[str]]
) -> list[str]:
    """The one column of labels, or else the several of a table that has a column for each class.

    `names` leaves out the image column. `likely` are the columns whose type says that they are classes. `preview`
    gives a column's first values.
    """
    usual = [name for name in names if name in likely or _LABEL_NAME.fullmatch(_plain(name))]
    others = [name for name in names if not _BOOKKEEPING_NAME.fullmatch(_plain(name))]
    if chosen is None and not usual and len(others) > 1:
        marks = {name: [_MARKS.get(value.casefold()) for value in preview(name)] for name in others}
        classes = [name for name in others if None not in marks[name]]
        ones = [sum(map(bool, row)) for row in zip(*(marks[name] for name in classes), strict=True)]
        # Beside other columns, a few of yes or no are more often attributes than classes.
        if len(classes) > 1 and any(ones) and (classes == others or ones.count(1) >= 0.9 * len(ones)):
            return classes
    candidates = [name for name in usual if _plain(name) == "label"] or usual or others
    return [_pick("label", names, candidates, chosen, where)]


def marked_class(classes: Sequence[str], cells: Sequence[str], row: str) -> str:
    """The class that a `row` of a table with a column for each marks with 1, or nothing if it marks none."""
    marks = [_MARKS.get(cell.casefold()) for cell in cells]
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
