"""Inputs that need the `datasets` library: its objects in memory, and `hf:` addresses."""

import errno
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.data_files import DataFilesDict, DataFilesList
from datasets.exceptions import DataFilesNotFoundError
from huggingface_hub.errors import HfHubHTTPError

from uda.errors import InputError, RunError, UnreadableImage
from uda.images.hub_files import HubFiles
from uda.images.samples import ImageSet, ReadOptions
from uda.images.tables import BATCH_ROWS, Table, open_table, relative_to
from uda.progress import Reporter
from uda.text import listed, printable

_ADDRESS = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)(?:@([^:~]+))?(?::([\w.]+))?(?:~(\S+))?")


def open_dataset(dataset: object, labels: bool, options: ReadOptions) -> ImageSet:
    if isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise InputError(f"The dataset holds splits ({listed(map(str, dataset))}). Pass one, as dataset[split].")
    if not isinstance(dataset, datasets.Dataset | datasets.IterableDataset):
        raise InputError(f"Cannot read images from a {type(dataset).__name__}. Pass a path or a datasets.Dataset.")
    rows = len(dataset) if isinstance(dataset, datasets.Dataset) else None
    return open_table(_table("dataset", dataset, rows, relative_to(Path(), options)), labels, options)


def open_hub(given: str, labels: bool, options: ReadOptions, reporter: Reporter) -> ImageSet:
    match = _ADDRESS.fullmatch(given)
    if not match:
        raise InputError(
            f"{printable(given)} is not a dataset's address. Write hf:owner/name, and then any of @config, :split "
            "and ~revision, in that order."
        )
    repository, config, split, revision = match.groups("")
    builder = _builder(given, repository, config or options.config, revision or options.revision)
    splits = {str(name): files for name, files in builder.config.data_files.items()}

    def address(split: str) -> str:
        return f"hf:{repository}{config and '@'}{config}:{split}{revision and '~'}{revision}"

    if not split and len(splits) == 1:
        (split,) = splits
    if split not in splits:
        problem = f"no split '{split}'" if split else "several splits"
        raise InputError(f"hf:{repository} has {problem}. Pass one of {listed(map(address, splits))}.")
    name, files = address(split), HubFiles()
    with _reading(name):
        kept = DataFilesList(files.keep(splits[split], name, reporter), splits[split].origin_metadata)
        builder.config.data_files = DataFilesDict({split: kept})
        # `datasets` labels an archive's images by the folder that the archive is in, and then fails on that label.
        zipped = builder.name == "imagefolder" and any(file.lower().endswith(".zip") for file in kept)
        if zipped:
            builder.config.drop_labels, builder.info.features = True, None
        dataset = builder.as_streaming_dataset(split)
        if dataset.features:  # or else Pillow would open some images and save them again
            dataset = dataset.decode(False)

    def fetch(path: str) -> bytes:
        with _reading(name):
            return files.read(path)

    table = _table(name, dataset, None, lambda path: partial(fetch, path))
    if zipped and table.schema.names == ["image"]:
        table = _labelled_by_folder(table)
    return open_table(table, labels, options, [name])


def _labelled_by_folder(table: Table) -> Table:
    def batches(columns: list[str]) -> Iterator[pa.Table]:
        for batch in table.batches(["image"]):
            paths = [image["path"].removeprefix("zip://").partition("::")[0] for image in batch["image"].to_pylist()]
            yield batch.append_column("label", [[Path(path).parent.name for path in paths]]).select(columns)

    return replace(table, schema=table.schema.append(pa.field("label", pa.string())), batches=batches)


def _builder(given: str, repository: str, config: str | None, revision: str | None) -> datasets.DatasetBuilder:
    """It knows each split's files, as of one commit, and how to read them."""
    if Path(repository).exists():  # `datasets` would read that instead, without a word
        raise InputError(f"The local folder {repository} hides {given}. Pass the folder, or run from another one.")
    # Neither the download counter nor the dataset viewer's service is needed to read the files.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    try:
        return datasets.load_dataset_builder(repository, config, revision=revision)
    except Exception as error:
        cause = printable(str(error).partition("\nExample of usage")[0].replace("\n", " ")).rstrip(".")
        if _is_of_the_connection(error):
            raise _failure(given, error) from error
        if "scripts are no longer supported" in cause:
            advice = f"If the Hub has converted it, use hf:{repository}~refs/convert/parquet; or else download it."
        elif isinstance(error, DataFilesNotFoundError):
            advice = "uda reads Parquet, WebDataset and image files, loose or in zip archives. Download and unpack it."
        elif "config" in cause.lower():
            advice = f"Name one as hf:{repository}@CONFIG, or with --dataset-config."
        elif isinstance(error, FileNotFoundError | ValueError):
            advice = "Check the name and the revision; for a private or gated dataset, set HF_TOKEN."
        else:
            raise _failure(given, error) from error
        raise InputError(f"Cannot open {given}: {cause}. {advice}") from error


def _table(
    name: str,
    dataset: datasets.Dataset | datasets.IterableDataset,
    rows: int | None,
    locate: Callable[[str], str | Callable[[], bytes]],
) -> Table:
    raw = dataset.with_format("arrow")  # leaves the images encoded, for our own decoder

    def batches(columns: list[str] | None) -> Iterator[pa.Table]:
        with _reading(name):
            yield from (raw.select_columns(columns) if columns else raw).iter(BATCH_ROWS)

    features = dataset.features
    if features is None:  # a stream may not know its columns until it has been read
        first = next(batches(None), None)
        if first is None:
            raise InputError(f"{name} has no rows. Check that it is the split you meant.")
        features = datasets.Features.from_arrow_schema(first.schema)
    return Table(name, features.arrow_schema, features.to_dict(), rows, batches, locate)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """A lost connection stops the job: counting it as unreadable images would change the result."""
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except Exception as error:  # the HTTP client's errors share no base class with the library's
        raise _failure(name, error) from error


def _failure(name: str, error: Exception) -> RunError:
    status = next((one.response.status_code for one in _causes(error) if isinstance(one, HfHubHTTPError)), None)
    if status in (401, 403):
        advice = "The Hub refused access: accept the dataset's terms on its page, and set HF_TOKEN."
    elif status == 429:
        advice = "The Hub is limiting requests: set HF_TOKEN or wait, and try again. What has arrived is kept."
    elif _is_of_the_connection(error):
        advice = "Check the connection to the Hub, and try again. What has arrived is kept."
    elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        advice = "Set HF_HOME to a folder that has room and can be written."
    else:
        advice = "One of its files is damaged, or laid out in a way that the datasets library cannot read."
    return RunError(f"Cannot read {name}: {printable(str(error)).rstrip('.')}. {advice}")


def _is_of_the_connection(error: BaseException) -> bool:
    return any(
        isinstance(one, ConnectionError | TimeoutError)
        or any(kind.__name__ == "TransportError" for kind in type(one).__mro__)  # the HTTP client varies by version
        or (isinstance(one, HfHubHTTPError) and (one.response.status_code >= 500 or one.response.status_code == 429))
        for one in _causes(error)
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
