"""Turning the rows of any Arrow table into samples, whether it is a file, a dataset in memory or a stream."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from uda.errors import InputError
from uda.images.columns import cell_text, image_column, is_image_heading, label_columns, marked_class
from uda.images.formats import is_image_name
from uda.images.locating import checked_root
from uda.images.repeats import each_file_once
from uda.images.samples import ImageSet, ReadOptions, Sample
from uda.text import listed, printable

BATCH_ROWS = 64  # few, because a row can hold a photo of several MB


@dataclass(frozen=True)
class Table:
    """`batches` streams the named columns. `locate` gives the content of an image that a row names by its path.

    `features` describes the columns as `datasets` does; only there are the names of numbered classes kept.
    """

    name: str
    schema: pa.Schema
    features: dict[str, Any]
    rows: int | None
    batches: Callable[[list[str]], Iterable[pa.RecordBatch | pa.Table]]
    locate: Callable[[str], str | Callable[[], bytes]]
    batches_from: Callable[[list[str], int], Iterable[pa.RecordBatch]] | None = None
    """As `batches`, from a row on, where the format can get there without reading the images before it."""


def stored_features(schema: pa.Schema) -> dict[str, Any]:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return dict(metadata.get("info", {}).get("features") or {})


def relative_to(folder: Path, options: ReadOptions) -> Callable[[str], str]:
    base = (folder if options.image_root is None else checked_root(options.image_root)).resolve()
    return lambda path: str(base / path)


def embedded_image_columns(schema: pa.Schema) -> list[str]:
    def holds_images(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return any(field.name in ("bytes", "path") for field in kind)
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    return [field.name for field in schema if holds_images(field.type)]


def open_table(table: Table, labels: bool, options: ReadOptions, locations: Sequence[str] = ()) -> ImageSet:
    image = _image_column(table, options.image_column)
    chosen = _label_columns(table, image, options.label_column) if labels else []
    unlabelled = row = 0
    if labels and table.rows is not None:
        for batch in table.batches(chosen):
            unlabelled += _labels(table, chosen, batch, row).count("")
            row += batch.num_rows

    def samples(row: int = 0) -> Iterator[Sample]:
        columns = [image, *chosen]
        for batch in table.batches_from(columns, row) if table.batches_from else table.batches(columns):
            names = _labels(table, chosen, batch, row) if labels else [None] * batch.num_rows
            for value, name in zip(batch.column(image).to_pylist(), names, strict=True):
                if name != "":
                    yield _sample(table, row, value, name)
                row += 1

    count = None if table.rows is None else table.rows - unlabelled
    seek = samples if table.batches_from and not labels else None
    images = ImageSet(samples, count, list(locations), unlabelled, seek)
    of_paths = _is_text(table.schema.field(image).type)
    return each_file_once(images, table.name) if labels and count and of_paths else images


def _sample(table: Table, row: int, value: dict[str, Any] | bytes | str | None, label: str | None) -> Sample:
    if isinstance(value, dict):
        data, path = value.get("bytes"), value.get("path")
    else:
        data, path = (None, value) if isinstance(value, str) else (value, None)
    name = f"{table.name}#{row}" + (f"/{Path(path).name}" if path else "")
    return Sample(name, label, table.locate(path) if data is None and path else data)


def _image_column(table: Table, chosen: str | None) -> str:
    embedded = embedded_image_columns(table.schema)
    texts = [field.name for field in table.schema if _is_text(field.type)]
    likely = embedded
    # Only columns named like paths are read: any other might be the labels.
    if not embedded and chosen is None and (named := [name for name in texts if is_image_heading(name)]):
        for batch in table.batches(named):
            likely = [name for name in named if any(is_image_name(v or "") for v in batch.column(name).to_pylist())]
            break
    column = image_column(table.schema.names, likely, chosen, table.name, ids=False)
    if column not in embedded + texts:
        raise _wrong_type(table, column, "image", "encoded images or their paths")
    return column


def _label_columns(table: Table, image: str, chosen: str | None) -> list[str]:
    others = [name for name in table.schema.names if name != image]
    likely, embedded = [name for name in others if _class_names(table, name)], embedded_image_columns(table.schema)

    def cells(names: list[str]) -> Iterator[tuple[str, ...]]:
        for batch in table.batches(names):
            yield from _cells(batch, names)

    columns = label_columns(others, likely, chosen, table.name, cells)
    for column in columns:
        if pa.types.is_nested(table.schema.field(column).type) or column in embedded:
            raise _wrong_type(table, column, "label", "one class a row")
    return columns


def _class_names(table: Table, column: str) -> list[str]:
    feature = table.features.get(column)
    return feature.get("names", []) if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" else []


def _labels(table: Table, columns: list[str], batch: pa.RecordBatch | pa.Table, first_row: int) -> list[str]:
    """Empty for a row that has none."""
    if len(columns) > 1:
        rows = enumerate(_cells(batch, columns), first_row)
        return [marked_class(columns, cells, f"{table.name}#{row}") for row, cells in rows]
    names = _class_names(table, columns[0])

    def text(value: object) -> str:
        if not (cell := cell_text(value)) or not names or isinstance(value, str):
            return cell
        if not cell.isdecimal() or int(cell) >= len(names):
            raise InputError(
                f"The column {listed(columns)} of {printable(table.name)} holds the label {cell}, but names "
                f"only {len(names)} classes. Correct that row, or mark it as unlabelled with -1."
            )
        return str(names[int(cell)])

    return [text(value) for value in batch.column(columns[0]).to_pylist()]


def _cells(batch: pa.RecordBatch | pa.Table, columns: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(map(cell_text, batch.column(column).to_pylist()) for column in columns), strict=True)


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _wrong_type(table: Table, column: str, role: str, expected: str) -> InputError:
    return InputError(
        f"The column {listed([column])} of {printable(table.name)} holds {table.schema.field(column).type}, "
        f"not {expected}. Pick another with --{role}-column."
    )
