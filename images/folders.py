"""Folders of image files. An image's class is the top-level folder that it is in."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from uda.errors import InputError
from uda.images.samples import ImageSet, Sample, by_suffix
from uda.text import listed, printable

SPLIT_NAME = re.compile(
    r"(train(ing|val)?|val(id(ation)?)?|test(ing)?|dev|eval)([-_ ]?(set|data|images?|imgs?|\d+))?", re.IGNORECASE
)


def open_folder(given: str, files: list[str], unread: Counter[str], labels: bool) -> ImageSet:
    """`files` are the images under the folder `given`, listed once so that every pass sees the same ones."""
    if unread and not files:
        raise InputError(
            f"There are no images in {printable(given)} that can be read, only {by_suffix(unread)}. "
            "Convert pictures to PNG or TIFF, and unpack archives."
        )
    if not files:
        raise InputError(
            f"There are no images in {printable(given)}. Pass a folder that holds image files (.jpg, .png and so on), "
            "Parquet files or a saved dataset; unpack archives first."
        )
    if labels:
        _check_class_folders(given, files)
    location = str(Path(given).resolve())
    shown = given if given.endswith(("/", os.sep)) else given + "/"

    def samples() -> Iterator[Sample]:
        for file in files:
            yield Sample(shown + file, file.partition("/")[0] if labels else None, f"{location}/{file}")

    return ImageSet(samples, len(files), [location], unread=unread)


def _check_class_folders(given: str, files: list[str]) -> None:
    has_subfolders: dict[str, bool] = {}
    loose = None
    for file in files:
        folder, _, rest = file.partition("/")
        if rest:
            has_subfolders[folder] = has_subfolders.get(folder, False) or "/" in rest
        else:
            loose = loose or file
    splits = [folder for folder in has_subfolders if SPLIT_NAME.fullmatch(folder)]
    nested = [folder for folder in splits if has_subfolders[folder]]
    # One folder named `train` beside `car` and `bus` is a class.
    if nested and (len(splits) > 1 or len(has_subfolders) == 1):
        raise InputError(
            f"{printable(given)} holds splits ({listed(splits)}), not classes. "
            f"Pass one of them: {' or '.join(printable(str(Path(given, split))) for split in nested)}."
        )
    if len(splits) == len(has_subfolders) > 1:
        raise InputError(
            f"{printable(given)} holds splits ({listed(splits)}) with no class folders in them. "
            "Sort the images into one folder a class, or pass a CSV manifest with their labels."
        )
    if loose:
        raise InputError(
            f"{printable(str(Path(given, loose)))} is not in a class folder, so it has no label. Put each image in a "
            f"folder named after its class ({printable(str(Path(given, 'CLASS', loose)))}), or pass a CSV manifest."
        )
