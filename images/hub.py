"""Inputs that need the `datasets` library: its objects in memory, and `hf:owner/name[:split]` streams."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.utils.file_utils import xopen

from uda.errors import InputError, RunError, UnreadableImage
from uda.images.samples import ImageSet, ReadOptions
from uda.images.tables import BATCH_ROWS, Table, open_table, relative_to
from uda.text import listed, printable

_ADDRESS = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)(?::([\w.]+))?")
_HUB_FILE = re.compile(r"(zip://[^:]*::)?hf://[^:]*")


def open_dataset(dataset: object, labels: bool, options: ReadOptions) -> ImageSet:
    if isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise InputError(f"The dataset holds splits ({listed(map(str, dataset))}). Pass one, as dataset[split].")
    if not isinstance(dataset, datasets.Dataset | datasets.IterableDataset):
        raise InputError(f"Cannot read images from a {type(dataset).__name__}. Pass a path or a datasets.Dataset.")
    rows = len(dataset) if isinstance(dataset, datasets.Dataset) else None
    return open_table(_table("dataset", dataset, rows, relative_to(Path(), options)), labels, options)


def open_hub(given: str, labels: bool, options: ReadOptions) -> ImageSet:
    match = _ADDRESS.fullmatch(given)
    if not match:
        raise InputError(f"{printable(given)} is not a dataset's address. Write hf:owner/name or hf:owner/name:split.")
    repository, split = match.groups()
    if Path(repository).exists():  # `datasets` would read that instead, without a word
        raise InputError(f"The local folder {repository} hides {given}. Pass the folder, or run from another one.")
    # Neither the download counter nor the dataset viewer's service is needed to read the files.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    try:
        splits = datasets.load_dataset(repository, options.config, revision=options.revision, streaming=True)
    except (FileNotFoundError, ValueError) as error:
        raise InputError(
            f"Cannot open {given}: {printable(str(error))} Check the name, --dataset-config and --revision; "
            "for a private dataset, set HF_TOKEN."
        ) from error
    except Exception as error:
        raise _unreachable(given, error) from error
    if split is None and len(splits) == 1:
        (split,) = splits
    if split not in splits:
        problem = "several splits" if split is None else f"no split '{split}'"
        raise InputError(
            f"hf:{repository} has {problem}. Pass one of {listed(f'hf:{repository}:{s}' for s in splits)}."
        )
    name = f"hf:{repository}:{split}"
    table = _table(name, splits[split], None, lambda path: partial(_fetch, name, path))
    return open_table(table, labels, options, [name])


def _table(
    name: str,
    dataset: datasets.Dataset | datasets.IterableDataset,
    rows: int | None,
    locate: Callable[[str], str | Callable[[], bytes]],
) -> Table:
    raw = dataset.with_format("arrow")  # leaves the images encoded, for our own decoder

    def batches(columns: list[str] | None) -> Iterator[pa.Table]:
        with _streaming(name):
            yield from (raw.select_columns(columns) if columns else raw).iter(BATCH_ROWS)

    features = dataset.features
    if features is None:  # a stream may not know its columns until it has been read
        first = next(batches(None), None)
        if first is None:
            raise InputError(f"{name} has no rows. Check that it is the split you meant.")
        features = datasets.Features.from_arrow_schema(first.schema)
    return Table(name, features.arrow_schema, features.to_dict(), rows, batches, locate)


def _fetch(name: str, path: str) -> bytes:
    # Someone else's dataset must not make us read this machine's files or call other hosts.
    if not _HUB_FILE.fullmatch(path):
        raise UnreadableImage("the path points outside the dataset")
    with _streaming(name):
        try:
            with xopen(path, "rb") as file:
                return bytes(file.read())
        except FileNotFoundError as error:
            raise UnreadableImage("no such file in the dataset") from error


@contextmanager
def _streaming(name: str) -> Iterator[None]:
    """A lost connection stops the job: counting it as unreadable images would change the result."""
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # the HTTP client's errors share no base class with the library's
        raise _unreachable(name, error) from error


def _unreachable(name: str, error: Exception) -> RunError:
    return RunError(f"Cannot read {name}: {printable(str(error))}. Check the connection to it, and try again.")
