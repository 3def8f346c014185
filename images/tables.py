"""Turning the rows of any Arrow table into samples, whether it is a file, a dataset in memory or a stream."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from uda.errors import InputError
from uda.images.columns import image_column, is_image_heading, label_column
from uda.images.samples import ImageSet, ReadOptions, Sample
from uda.images.walk import is_image_name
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


def relative_to(folder: Path) -> Callable[[str], str]:
    base = folder.resolve()
    return lambda path: str(base / path)


def embedded_image_columns(schema: pa.Schema) -> list[str]:
    def holds_images(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return any(field.name in ("bytes", "path") for field in kind)
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    return [field.name for field in schema if holds_images(field.type)]


def open_table(table: Table, labels: bool, options: ReadOptions, locations: Sequence[str] = ()) -> ImageSet:
    image = _image_column(table, options.image_column)
    label = _label_column(table, image, options.label_column) if labels else None
    unlabelled = 0
    if label is not None and table.rows is not None:
        unlabelled = sum(_labels(table, label, batch).count(None) for batch in table.batches([label]))

    def samples(row: int = 0) -> Iterator[Sample]:
        columns = [image] if label is None else [image, label]
        for batch in table.batches_from(columns, row) if table.batches_from else table.batches(columns):
            names = [None] * batch.num_rows if label is None else _labels(table, label, batch)
            for value, name in zip(batch.column(image).to_pylist(), names, strict=True):
                if name is not None or not labels:
                    yield _sample(table, row, value, name)
                row += 1

    count = None if table.rows is None else table.rows - unlabelled
    return ImageSet(samples, count, list(locations), unlabelled, samples if table.batches_from and not labels else None)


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
    column = image_column(table.schema.names, likely, chosen, table.name)
    if column not in embedded + texts:
        raise _wrong_type(table, column, "image", "encoded images or their paths")
    return column


def _label_column(table: Table, image: str, chosen: str | None) -> str:
    others = [name for name in table.schema.names if name != image]
    column = label_column(others, [name for name in others if _class_names(table, name)], chosen, table.name)
    if pa.types.is_nested(table.schema.field(column).type) or column in embedded_image_columns(table.schema):
        raise _wrong_type(table, column, "label", "one class a row")
    return column


def _class_names(table: Table, column: str) -> list[str]:
    feature = table.features.get(column)
    return feature.get("names", []) if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" else []


def _labels(table: Table, column: str, batch: pa.RecordBatch | pa.Table) -> list[str | None]:
    names = _class_names(table, column)

    def text(value: object) -> str | None:
        if isinstance(value, float) and value.is_integer():  # pandas makes floats of whole numbers with gaps
            value = int(value)
        if value is None or value == -1 or value != value:
            return None
        if names and isinstance(value, int):
            if not 0 <= value < len(names):
                raise InputError(
                    f"The column {listed([column])} of {printable(table.name)} holds the label {value}, but names "
                    f"only {len(names)} classes. Correct that row, or mark it as unlabelled with -1."
                )
            return str(names[value])
        return str(value).strip() or None

    return [text(value) for value in batch.column(column).to_pylist()]


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _wrong_type(table: Table, column: str, role: str, expected: str) -> InputError:
    return InputError(
        f"The column {listed([column])} of {printable(table.name)} holds {table.schema.field(column).type}, "
        f"not {expected}. Pick another with --{role}-column."
    )
