"""One row of `predict`'s output, and the file formats that it is written in."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from uda.text import valid_unicode

SUFFIXES = (".csv", ".jsonl", ".parquet")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-][0-9]*\.?[0-9]*")
_NEEDS_QUOTES = re.compile('[",\r\n]')
_SIGN_OF_LABELS = re.compile(
    rb"label|class|category|\.(?:jpe?g|png|tiff?|bmp|webp)\b"
    rb"|(?<![a-z ])(?:id|im(?:age|g)|file|path)\w*\"?[,;:\t]",  # a column that names images
    re.IGNORECASE,
)
_ROWS_PER_GROUP = 8192


class Prediction(NamedTuple):
    """The result for one image. An unreadable image has only `file` and `error`."""

    file: str
    label: str | None
    confidence: float | None
    lsd: float | None
    error: str | None


Cell = str | float | None
Row = tuple[Cell, ...]
"""A `Prediction`, then the name and the probability of each further class that was asked for."""
FILE, ERROR = map(Prediction._fields.index, ("file", "error"))


def storable(row: Row) -> Row:
    """The row as every format holds it: valid Unicode, and finite numbers with the digits that float32 has."""

    def stored(value: Cell) -> Cell:
        if isinstance(value, str):
            return valid_unicode(value)
        return float(f"{value:.7g}") if value is not None and math.isfinite(value) else None

    return tuple(map(stored, row))


class Format:
    """A kind of file, by its suffix, with columns for the `top` likeliest classes."""

    def __init__(self, suffix: str, top: int = 1) -> None:
        self.suffix, self.is_text = suffix, suffix != ".parquet"
        self._columns: dict[str, type] = dict(zip(Prediction._fields, (str, str, float, float, str), strict=True))
        for place in range(2, top + 1):
            self._columns |= {f"label_{place}": str, f"probability_{place}": float}
        self.header = ",".join(self._columns) + "\n" if suffix == ".csv" else ""

    def lines(self, rows: Iterable[Row]) -> Iterator[str]:
        if self.suffix == ".csv":
            return (",".join(map(csv_cell, row)) + "\n" for row in rows)
        return (json.dumps(dict(zip(self._columns, row, strict=True))) + "\n" for row in rows)

    def write(self, path: Path, rows: Iterable[Row]) -> None:
        if not self.is_text:
            return self._write_parquet(path, iter(rows))
        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(self.header)
            file.writelines(self.lines(rows))

    def _write_parquet(self, path: Path, rows: Iterator[Row]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = pa.schema((name, pa.string() if kind is str else pa.float64()) for name, kind in self._columns.items())
        with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
            while group := list(islice(rows, _ROWS_PER_GROUP)):
                writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))

    def may_hold_labels(self, path: Path) -> bool:
        """Whether a file speaks of labels or images near its start, or its end for Parquet, and is not predictions."""
        with path.open("rb") as file:
            file.seek(0 if self.is_text else max(0, path.stat().st_size - 2**16))
            part = file.read(2**16).replace(b"\0", b"")  # so that UTF-16 matches too
        return bool(_SIGN_OF_LABELS.search(part)) and not all(name.encode() in part for name in Prediction._fields)


def csv_cell(value: Cell) -> str:
    if not isinstance(value, str):
        return "" if value is None else repr(value)
    if value.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(value):
        value = "'" + value  # a spreadsheet would run it as a formula
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value
