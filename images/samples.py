"""What every kind of input is turned into."""

import errno
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from uda.errors import InputError, UnreadableImage
from uda.text import printable

MAX_FILE_BYTES = 2**30
MACHINE_LIMITS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # no fault of a file's, so no reason to skip it


@dataclass(frozen=True)
class ReadOptions:
    """The columns of a table, the configuration and revision of an `hf:` input, and where a table's images are."""

    image_column: str | None = None
    label_column: str | None = None
    config: str | None = None
    revision: str | None = None
    image_root: str | None = None

    def __post_init__(self) -> None:
        if self.image_root is not None:  # a run stores it, and may be used from another folder
            object.__setattr__(self, "image_root", str(Path(self.image_root).resolve()))


@dataclass(frozen=True, slots=True)
class Sample:
    """One image, not yet read. `content` is a file's path, its bytes, a way to fetch them, or None in an empty row."""

    name: str
    label: str | None
    content: str | bytes | Callable[[], bytes] | None = field(repr=False)

    def read(self) -> bytes:
        """The encoded image, or `UnreadableImage`. Safe to call from many threads."""
        if self.content is None:
            raise UnreadableImage("the row holds no image")
        if isinstance(self.content, str):
            return _read_file(Path(self.content))
        return self.content if isinstance(self.content, bytes) else self.content()


@dataclass(frozen=True)
class ImageSet:
    """Samples in a stable order, streamed afresh on each iteration.

    `count` is None when only reading to the end would tell. `locations` opens the same inputs from any working
    folder. `unlabelled` is how many rows are known to have been left out for having no label.
    """

    samples: Callable[[], Iterator[Sample]] = field(repr=False)
    count: int | None
    locations: list[str]
    unlabelled: int = 0
    seek: Callable[[int], Iterator[Sample]] | None = field(default=None, repr=False)
    """The samples from a position on, for an input in which passing over the earlier ones would mean reading them."""
    unread: Counter[str] = field(default_factory=Counter)
    """By suffix, the files that may be data, and are in no format that can be read."""

    def __iter__(self) -> Iterator[Sample]:
        return self.samples()

    def starting_at(self, position: int) -> Iterator[Sample]:
        return self.seek(position) if self.seek else islice(self, position, None)

    def shard(self, number: int, total: int) -> "ImageSet":
        """The `number`th of `total` consecutive parts, from 1. With no `count`, the parts take turns instead."""
        if not 1 <= number <= total:
            raise InputError(f"There is no shard {number}/{total}. Shards are numbered from 1, as in 1/4 to 4/4.")
        if self.count is None:
            return ImageSet(lambda: islice(self, number - 1, None, total), None, self.locations)
        start, stop = self.count * (number - 1) // total, self.count * number // total
        return ImageSet(lambda: islice(self.starting_at(start), stop - start), stop - start, self.locations)


def joined(parts: Sequence[ImageSet], locations: list[str]) -> ImageSet:
    counts = [part.count for part in parts if part.count is not None]
    count = sum(counts) if len(counts) == len(parts) else None

    def seek(position: int) -> Iterator[Sample]:
        for part, length in zip(parts, counts, strict=True):
            if position < length:
                yield from part.starting_at(max(0, position))
            position -= length

    unlabelled = sum(part.unlabelled for part in parts)
    unread = sum((part.unread for part in parts), Counter[str]())
    return ImageSet(
        lambda: chain.from_iterable(parts), count, locations, unlabelled, None if count is None else seek, unread
    )


def by_suffix(files: Counter[str]) -> str:
    counts = [
        f"{count:,} {'file' if count == 1 else 'files'} ({printable(suffix)})" for suffix, count in files.most_common(8)
    ]
    return ", ".join(counts) + (f", {files.total():,} in all" if len(files) > len(counts) else "")


def check_readable(read: int, skipped: Sequence[tuple[str, str]], what: str) -> None:
    """Refuse an input of which fewer images were `read` than `skipped`, which are (name, cause) pairs."""
    if len(skipped) > read:
        cause, times = Counter(cause for _, cause in skipped).most_common(1)[0]
        example = next(name for name, its_cause in skipped if its_cause == cause)
        raise InputError(
            f"{len(skipped):,} of {read + len(skipped):,} images in {what} cannot be read. The commonest cause, in "
            f"{times:,} such as {printable(example)}, is: {printable(cause)}. Repair or remove those files."
        )
    if not read:
        raise InputError(f"There are no images in {what}. Check that it is the input you meant.")


def _read_file(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device might never end
            raise UnreadableImage("not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise UnreadableImage(f"larger than the limit of {MAX_FILE_BYTES // 2**30} GiB a file")
        return path.read_bytes()
    except OSError as error:
        if error.errno in MACHINE_LIMITS:
            raise
        raise UnreadableImage((error.strerror or str(error)).lower()) from error
    except ValueError as error:
        raise UnreadableImage("not a valid file name") from error
