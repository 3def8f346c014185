"""Folders that carry their own table of labels, as Hugging Face's and Roboflow's downloads do."""

import os
from dataclasses import replace
from pathlib import Path

from uda.errors import InputError
from uda.images.columns import is_image_heading
from uda.images.folders import SPLIT_NAME
from uda.images.locating import ImagesNotFound
from uda.images.manifests import headings, open_csv, open_json_lines
from uda.images.samples import ImageSet, ReadOptions, joined
from uda.text import listed, printable

_ONE_HOT = "_classes.csv"
_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", _ONE_HOT)
_CAPTIONS = {"text", "caption", "prompt", "description"}


def open_folder_tables(folder: Path, files: list[str], others: list[str], options: ReadOptions) -> ImageSet | None:
    """The images, of the folder's `files`, that the tables among its `others` label. None if those are sidecars."""
    found = [folder / file for file in others if file.rpartition("/")[2] in _NAMES]
    if not found:
        return None
    tops = {file.partition("/")[0] if "/" in file else "" for file in files}
    has_classes = len(tops) > 1 and "" not in tops
    tables = {table.parent: table for table in reversed(found) if _holds_labels(table, options, has_classes)}
    if not tables:
        return None
    if folder in tables:
        tables = {folder: tables[folder]}
    elif has_classes and all(map(SPLIT_NAME.fullmatch, tops)):
        splits = listed(str(folder / top) for top in sorted(tops))
        raise InputError(f"{printable(str(folder))} holds splits, not classes. Pass one of {splits}.")
    try:
        images = joined([_open(table, options) for table in sorted(tables.values())], [str(folder.resolve())])
    except ImagesNotFound:
        if has_classes:
            return None
        raise
    if has_classes and options.label_column is None and _repeats_the_folders(images, folder):
        return None
    return replace(images, unlabelled=max(0, len(files) - (images.count or 0)))


def _open(table: Path, options: ReadOptions) -> ImageSet:
    """Such a table mostly lies with its images, and `image_root` is then meant for another input."""
    try:
        return _read(table, replace(options, image_root=None))
    except ImagesNotFound:
        if options.image_root is None:
            raise
    return _read(table, options)


def _read(table: Path, options: ReadOptions) -> ImageSet:
    if table.suffix == ".parquet":
        from uda.images.table_files import open_parquet

        return open_parquet(str(table), [table], True, options)
    return (open_csv if table.suffix == ".csv" else open_json_lines)(str(table), True, options)


def _holds_labels(table: Path, options: ReadOptions, has_classes: bool) -> bool:
    """Where there are class folders, only a column that is beyond doubt the labels takes their place."""
    if table.name == _ONE_HOT:
        return True
    if table.suffix == ".parquet":
        from uda.images.table_files import column_names

        names = column_names(table)
    else:
        names = headings(str(table), options)
    rest = {name.casefold() for name in names if not is_image_heading(name, options.image_column)}
    if len(rest) == len(names):
        return False
    if (options.label_column or "label").casefold() in rest:
        return True
    return not has_classes and bool(rest - _CAPTIONS)


def _repeats_the_folders(images: ImageSet, folder: Path) -> bool:
    """Whether each label is a class folder's name, or a number that stands for it."""
    top = f"{folder.resolve()}{os.sep}"
    pairs = {(str(sample.content).removeprefix(top).partition(os.sep)[0], str(sample.label)) for sample in images}
    one_to_one = len(pairs) == len({name for name, _ in pairs}) == len({label for _, label in pairs})
    return one_to_one and all(label == name or label.isdecimal() for name, label in pairs)
