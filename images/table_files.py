"""Parquet files and `save_to_disk` folders. Read with pyarrow alone, which is quick to import and never goes online."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from uda.errors import InputError
from uda.images.folders import SPLIT_NAME
from uda.images.samples import ImageSet, ReadOptions, joined
from uda.images.tables import BATCH_ROWS, Table, embedded_image_columns, open_table, relative_to, stored_features
from uda.text import listed, printable


def open_parquet(given: str, files: Sequence[Path], labels: bool, options: ReadOptions) -> ImageSet:
    if labels and Path(given).is_dir():
        _check_one_split(Path(given), files)
    parts = [open_table(_parquet_table(file, options), labels, options) for file in files]
    return joined(parts, [str(Path(given).absolute())])


def embeds_images(file: Path) -> bool:
    try:
        return bool(embedded_image_columns(_parquet_table(file, ReadOptions()).schema))
    except InputError:  # a damaged sidecar must not cost the images around it
        return False


def column_names(file: Path) -> list[str]:
    return list(_parquet_table(file, ReadOptions()).schema.names)


def open_saved(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    folder = Path(given)
    if (folder / "dataset_dict.json").is_file():
        with _reading(folder):
            splits = [folder / Path(split).name for split in _json(folder / "dataset_dict.json")["splits"]]
        if len(splits) != 1:
            raise InputError(f"{printable(given)} holds several splits. Pass one of {listed(map(str, splits))}.")
        folder = splits[0]
    with _reading(folder):
        files = [folder.resolve() / Path(file["filename"]).name for file in _json(folder / "state.json")["_data_files"]]
        if not files:
            return joined([], [])
        features = json.loads((folder / "dataset_info.json").read_bytes()).get("features") or {}
        lengths = []
        for file in files:
            with pa.memory_map(str(file)) as mapped:  # counting then touches no image
                reader = pa.ipc.open_stream(mapped)
                schema = reader.schema
                lengths.append(sum(batch.num_rows for batch in reader))

    def batches(columns: list[str], skip: int = 0) -> Iterator[pa.RecordBatch]:
        first, skip = _part_holding(skip, lengths)
        for file in files[first:]:
            # Read, not mapped: mapped pages would pile up in the process's resident memory.
            with _reading(file), pa.OSFile(str(file)) as stream:
                for batch in _after(skip, pa.ipc.open_stream(stream)):
                    for start in range(0, batch.num_rows, BATCH_ROWS):
                        yield batch.select(columns).slice(start, BATCH_ROWS)
            skip = 0

    table = Table(str(folder), schema, features, sum(lengths), batches, relative_to(folder.parent, options), batches)
    return open_table(table, labels, options, [str(folder.resolve())])


def _parquet_table(file: Path, options: ReadOptions) -> Table:
    location = file.resolve()

    def batches(columns: list[str], skip: int = 0) -> Iterator[pa.RecordBatch]:
        # With a buffer and no read-ahead, a row group of any size is decoded a page at a time.
        with (
            _reading(file),
            location.open("rb") as stream,
            pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False) as parquet,
        ):
            groups = range(parquet.num_row_groups)
            first, skip = _part_holding(skip, [parquet.metadata.row_group(group).num_rows for group in groups])
            yield from _after(skip, parquet.iter_batches(BATCH_ROWS, groups[first:], columns, use_threads=False))

    with _reading(file), location.open("rb") as stream, pq.ParquetFile(stream) as parquet:
        schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
        return Table(
            str(file), schema, stored_features(schema), rows, batches, relative_to(file.parent, options), batches
        )


def _part_holding(row: int, lengths: Sequence[int]) -> tuple[int, int]:
    """Which of some consecutive parts a row is in, and its place there."""
    part = bisect_right(list(accumulate(lengths)), row)
    return part, row - sum(lengths[:part])


def _after(skip: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if skip < batch.num_rows:
            yield batch.slice(max(0, skip))
        skip -= batch.num_rows


def _check_one_split(folder: Path, files: Sequence[Path]) -> None:
    """Training or evaluating on the training and test rows together would give a flattering, wrong result."""
    patterns: dict[str, Path] = {}
    for file in files:
        first_word = file.stem.replace("_", "-").partition("-")[0]
        if SPLIT_NAME.fullmatch(first_word):
            patterns.setdefault(first_word.rstrip("0123456789"), file.with_name(f"{first_word}*.parquet"))
        elif file.parent != folder and SPLIT_NAME.fullmatch(file.parent.name):
            patterns.setdefault(file.parent.name, file.parent)
    if len(patterns) > 1:
        raise InputError(
            f"{printable(str(folder))} holds several splits. "
            f"Pass one of {listed(map(str, patterns.values()))}, with the quotes."
        )


def _json(file: Path) -> dict[str, list[Any]]:
    return dict(json.loads(file.read_bytes()))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read the dataset {printable(str(path))}: {printable(str(error))}. Copy or save it again."
        ) from error
