"""The one way in: telling what kind each input is, and joining several."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from .errors import InputError
from .folders import open_folder
from .samples import ImageSet, ReadOptions, Sample
from .text import printable
from .walk import IMAGE_SUFFIXES, PackedNames, walk

if TYPE_CHECKING:
    import datasets

Input: TypeAlias = Union[str, os.PathLike[str], "datasets.Dataset"]
_DEFAULT_OPTIONS = ReadOptions()


def open_images(inputs: Input | Sequence[Input], *, labels: bool, options: ReadOptions = _DEFAULT_OPTIONS) -> ImageSet:
    """The images of one or several inputs, in the order given. An input that cannot be used fails here, at once.

    With `labels`, every sample has one. Without, labels are never looked at.
    """
    several = isinstance(inputs, Sequence) and not isinstance(inputs, str | bytes)
    parts = [_open(one, labels, options) for one in (inputs if several else [inputs])]  # type: ignore[union-attr]
    if not parts:
        raise InputError("No input was given. Pass a folder, an image, a manifest or a dataset.")
    counts = [part.count for part in parts if part.count is not None]
    return ImageSet(
        lambda: chain.from_iterable(parts),
        sum(counts) if len(counts) == len(parts) else None,
        [location for part in parts for location in part.locations],
        sum(part.unlabelled for part in parts),
    )


def _open(one: Input, labels: bool, options: ReadOptions) -> ImageSet:
    given = os.fspath(one)
    if Path(given).is_dir():
        return open_folder(given, PackedNames(walk(Path(given), IMAGE_SUFFIXES)), labels)
    if not Path(given).exists():
        raise InputError(f"No such folder or file: {printable(given)}")
    location = str(Path(given).resolve())
    return ImageSet(lambda: iter([Sample(given, None, location)]), 1, [location])
