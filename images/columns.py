"""Which column of a manifest or dataset holds the images, and which the labels."""

import re
from collections.abc import Sequence

from uda.errors import InputError
from uda.text import listed, printable

_IMAGE_NAME = re.compile(r"(image|img|photo|picture)?(file)?(path|name)?s?")
_LABEL_NAME = re.compile(r"(labels?|class|category|target)(name|id|idx|index)?")
_BOOKKEEPING_NAME = re.compile(r"(image|img)?(id|idx|index)|indexlevel0|unnamed:0|split|subset|fold|domain")


def is_image_heading(name: str, chosen: str | None = None) -> bool:
    """Whether a column is the one the user chose, or else has a usual name: `image`, `path`, `File name`."""
    if chosen is not None:
        return name.casefold() == chosen.casefold()
    return _plain(name) not in ("", "s") and _IMAGE_NAME.fullmatch(_plain(name)) is not None


def image_column(names: Sequence[str], likely: Sequence[str], chosen: str | None, where: str) -> str:
    """`likely` are the columns whose type or values look like images."""
    candidates = [name for name in likely or names if is_image_heading(name)] or likely
    return _pick("image", names, candidates, chosen, where)


def label_column(names: Sequence[str], likely: Sequence[str], chosen: str | None, where: str) -> str:
    """`names` leaves out the image column. `likely` are the columns whose type says that they are classes."""
    usual = [name for name in names if name in likely or _LABEL_NAME.fullmatch(_plain(name))]
    candidates = [name for name in usual if _plain(name) == "label"] or usual
    candidates = candidates or [name for name in names if not _BOOKKEEPING_NAME.fullmatch(_plain(name))]
    return _pick("label", names, candidates, chosen, where)


def _pick(role: str, names: Sequence[str], candidates: Sequence[str], chosen: str | None, where: str) -> str:
    if chosen is not None:
        candidates = [n for n in names if n == chosen] or [n for n in names if n.casefold() == chosen.casefold()]
    if len(candidates) == 1:
        return candidates[0]
    where = printable(where)
    if candidates:
        raise InputError(f"The {role}s in {where} could be any of {listed(candidates)}. Pick one with --{role}-column.")
    missing = f"{where} has no {role} column{'' if chosen is None else ' named ' + listed([chosen])}."
    if not names:
        raise InputError(f"{missing} Add one, or pass an input that has {role}s.")
    raise InputError(f"{missing} Pick one of {listed(names, 30)} with --{role}-column.")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
