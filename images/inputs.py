"""The one way in: telling what kind each input is, and joining several.

The readers that need pyarrow or `datasets` are imported only when such an input is given.
"""

import glob
import os
import stat
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from uda.errors import InputError, RunError
from uda.images.folder_tables import open_folder_tables
from uda.images.folders import open_folder
from uda.images.formats import count_unread, is_image_name
from uda.images.manifests import open_csv, open_json_lines, open_list
from uda.images.samples import ImageSet, ReadOptions, Sample, by_suffix, joined
from uda.images.walk import walk
from uda.progress import SILENT, Reporter
from uda.text import printable

if TYPE_CHECKING:
    import datasets

Input: TypeAlias = Union[str, os.PathLike[str], "datasets.Dataset"]

_DEFAULT_OPTIONS = ReadOptions()
_PARQUET = (".parquet", ".pq")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")


def open_images(
    inputs: Input | Sequence[Input],
    *,
    labels: bool,
    options: ReadOptions = _DEFAULT_OPTIONS,
    reporter: Reporter = SILENT,
) -> ImageSet:
    """The images of one or several inputs, in the order given. An input that cannot be used fails here, at once.

    With `labels`, every sample has one. Without, labels are never looked at.
    `reporter` hears of downloads and unread files.
    """
    several = inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str | bytes) else [inputs]
    if not several:
        raise InputError("No input was given. Pass a folder, an image, a manifest or a dataset.")
    parts = [_open_checked(one, labels, options, reporter) for one in several]
    return joined(parts, [location for part in parts for location in part.locations])


def _open_checked(one: Input, labels: bool, options: ReadOptions, reporter: Reporter) -> ImageSet:
    name = printable(os.fspath(one)) if isinstance(one, str | os.PathLike) else "the dataset"
    try:
        images = _open(one, labels, options, reporter)
    except ModuleNotFoundError as error:  # an installation made only for serving
        raise RunError(f"Reading {name} needs the package '{error.name}'. Install it with pip.") from error
    if images.count == 0 and images.unlabelled:
        raise InputError(f"No row of {name} has a label. Pass labelled images, or set --label-column.")
    if images.count == 0:
        raise InputError(f"There are no images in {name}. Check that it is the input you meant.")
    if images.unread:
        reporter.note(
            f"Not read in {name}, as uda knows no such image format: {by_suffix(images.unread)}. "
            "Convert any that are images to PNG or TIFF."
        )
    return images


def _open(one: Input, labels: bool, options: ReadOptions, reporter: Reporter) -> ImageSet:
    if not isinstance(one, str | os.PathLike):
        from uda.images.hub import open_dataset

        return open_dataset(one, labels, options)
    given = os.fspath(one)
    if given.startswith("hf:"):
        from uda.images.hub import open_hub

        return open_hub(given, labels, options, reporter)
    try:
        is_folder = stat.S_ISDIR(os.stat(given).st_mode)  # noqa: PTH116 (Path takes an empty name for ".")
    except (FileNotFoundError, NotADirectoryError, ValueError):
        if given.lower().endswith(_PARQUET) and (matches := sorted(glob.glob(given))):  # noqa: PTH207
            return _open_parquet(given, [Path(match) for match in matches], labels, options)
        raise InputError(
            f"No such folder or file: '{printable(given)}'. Check the path; a Hub dataset is written hf:owner/name."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot open {printable(given)}: {error.strerror}.") from error
    return _open_directory(given, labels, options) if is_folder else _open_file(given, labels, options)


def _open_directory(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    folder = Path(given)
    if any(folder.glob("dataset_dict.json")) or (
        any(folder.glob("dataset_info.json")) and any(folder.glob("state.json"))
    ):
        from uda.images.table_files import open_saved

        return open_saved(given, labels, options)
    files: list[str] = []
    others: list[str] = []
    for file in walk(folder):
        (files if is_image_name(file) else others).append(file)
    if tables := [folder / file for file in others if file.lower().endswith(_PARQUET)]:
        from uda.images.table_files import embeds_images

        # A table of predictions among images is a sidecar, and so is a preview picture beside a dataset's shards.
        if not files or embeds_images(tables[0]):
            return _open_parquet(given, tables, labels, options)
    unread = count_unread(others, files)
    if labels and files and (images := open_folder_tables(folder, files, others, options)):
        return replace(images, unread=unread)
    return open_folder(given, files, unread, labels)


def _open_file(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    suffix = Path(given).suffix.lower()
    if suffix in (".csv", ".tsv"):
        return open_csv(given, labels, options)
    if suffix == ".txt":
        return open_list(given, labels, options)
    if suffix in (".jsonl", ".ndjson"):
        return open_json_lines(given, labels, options)
    if suffix in _SPREADSHEETS:
        raise InputError(f"{printable(given)} is a spreadsheet. Save it as CSV ('CSV UTF-8'), and pass that file.")
    if suffix in _PARQUET:
        return _open_parquet(given, [Path(given)], labels, options)
    if suffix and not is_image_name(given):
        raise InputError(
            f"Cannot read images from a {printable(suffix)} file ({printable(given)}). "
            "Pass a folder, an image, or a .csv, .jsonl, .txt or .parquet file; unpack archives first."
        )
    if labels:
        raise InputError(
            f"{printable(given)} is one image, with no label. Pass a folder of class folders or a manifest."
        )
    location = str(Path(given).absolute())
    return ImageSet(lambda: iter([Sample(given, None, location)]), 1, [location])


def _open_parquet(given: str, files: list[Path], labels: bool, options: ReadOptions) -> ImageSet:
    from uda.images.table_files import open_parquet

    return open_parquet(given, files, labels, options)
