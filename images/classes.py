"""Classes are known by name, never by position."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from uda.errors import InputError
from uda.text import listed

MAX_CLASSES = 10_000
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:[.,]0{1,2})?")


def class_names(labels: Iterable[str]) -> list[str]:
    """The distinct labels of a training set, in natural order: 1, 2, 10."""
    names: dict[str, str] = {}
    for label in labels:
        first = names.setdefault(_folded(label), label)
        if first != label:
            raise InputError(
                f"The classes {first!a} and {label!a} differ only by case or Unicode form. "
                "Give them the same name if they are one class, or clearly different names if they are two."
            )
        if len(names) > MAX_CLASSES:
            raise InputError(
                f"There are more than {MAX_CLASSES:,} classes, the limit. They begin {listed(names.values())}. "
                "If those are not classes, pass the folder that holds the class folders, or set --label-column."
            )
    if len(names) < 2:
        raise InputError(
            f"A classifier needs at least two classes, but the labelled images have "
            f"{f'only one, {listed(names.values())}' if names else 'none'}. "
            "Pass the folder that directly holds the class folders, or add images of another class."
        )
    return sorted(names.values(), key=_natural_order)


def match_classes(labels: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """Each distinct label's index in a model's `classes`. Case, Unicode form and zeros count only where they must."""
    exact = {name: [index] for index, name in enumerate(classes)}
    similar: dict[str, list[int]] = {}
    for index, name in enumerate(classes):
        similar.setdefault(_loosely(name), []).append(index)
    found = {label: exact.get(label) or similar.get(_loosely(label), []) for label in set(labels)}
    if unknown := sorted((label for label, indices in found.items() if len(indices) != 1), key=_natural_order):
        raise InputError(
            f"The model has no class named {listed(unknown)}. Its {len(classes):,} classes are {listed(classes)}. "
            "Rename those labels to match, or leave their images out."
        )
    return {label: found[label][0] for label in sorted(found, key=_natural_order)}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _loosely(name: str) -> str:
    """A spreadsheet saves the label 007 as 7, and pandas saves 7 as 7.0 in a column with gaps."""
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(name)) else _folded(name)


def _natural_order(name: str) -> tuple[list[str | tuple[int, str]], str]:
    parts = re.split(r"0*([0-9]+)", _folded(name))
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)], name
