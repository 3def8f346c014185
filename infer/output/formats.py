"""One row of `predict`'s output, and the file formats that it is written in."""

import json
import math
import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from uda.text import valid_unicode

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-][0-9]*\.?[0-9]*")
_NEEDS_QUOTES = re.compile('[",\r\n]')
_ROWS_PER_GROUP = 8192


class Prediction(NamedTuple):
    """The result for one image. An unreadable image has only `file` and `error`."""

    file: str
    label: str | None
    confidence: float | None
    lsd: float | None
    error: str | None


CSV_HEADER = ",".join(Prediction._fields) + "\n"


def storable(row: Prediction) -> Prediction:
    """The row as every format holds it: valid Unicode, and finite numbers with the digits that float32 has."""

    def text(value: str | None) -> str | None:
        return None if value is None else valid_unicode(value)

    def number(value: float | None) -> float | None:
        return float(f"{value:.7g}") if value is not None and math.isfinite(value) else None

    return Prediction(
        valid_unicode(row.file), text(row.label), number(row.confidence), number(row.lsd), text(row.error)
    )


def csv_line(row: Prediction) -> str:
    return ",".join(map(_csv_cell, row)) + "\n"


def _csv_cell(value: str | float | None) -> str:
    if not isinstance(value, str):
        return "" if value is None else repr(value)
    if value.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(value):
        value = "'" + value  # a spreadsheet would run it as a formula
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value


def _write_csv(path: Path, rows: Iterable[Prediction]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(CSV_HEADER)
        file.writelines(map(csv_line, rows))


def _write_jsonl(path: Path, rows: Iterable[Prediction]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(json.dumps(row._asdict()) + "\n" for row in rows)


def _write_parquet(path: Path, rows: Iterable[Prediction]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds = (pa.string(), pa.string(), pa.float64(), pa.float64(), pa.string())
    schema = pa.schema(zip(Prediction._fields, kinds, strict=True))
    remaining = iter(rows)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(remaining, _ROWS_PER_GROUP)):
            writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))


FORMATS: dict[str, Callable[[Path, Iterable[Prediction]], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
}


def holds_predictions(path: Path) -> bool:
    """Whether a file names our columns near its start, or its end for Parquet. A user's own labels do not."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**16) if path.suffix.lower() == ".parquet" else 0)
        part = file.read(2**16)
    return all(name.encode() in part for name in Prediction._fields)
