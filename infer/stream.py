"""Streaming images through a network, with reading and decoding overlapped."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from uda.errors import UnreadableImage
from uda.images import Resize, Sample, decode, decoding_key, ordered_map

Item = TypeVar("Item")
Result = TypeVar("Result")
Forward = Callable[[NDArray[np.uint8]], Iterable[Result]]
"""From a batch of decoded images to a network's result for each."""

GPU_BATCH = 64
DIGEST_BYTES = 16


@dataclass(slots=True)
class Record(Generic[Result]):
    """One image on its way: it ends with either `outputs` or `error`."""

    name: str
    label: str | None
    digest: bytes = b""
    """A hash of the file's content, which identifies the image whatever its name or place."""
    key: bytes = b""
    """The digest, and what else decides its pixels."""
    pixels: NDArray[np.uint8] | None = None
    outputs: Result | None = None
    error: str | None = None

    def with_outputs(self, outputs: Item | None) -> "Record[Item]":
        return Record(self.name, self.label, self.digest, self.key, self.pixels, outputs, self.error)

    @property
    def failure(self) -> tuple[str, str]:
        """How an image with no outputs is listed: its name and the cause."""
        return self.name, str(self.error)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def content_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def load(
    sample: Sample,
    resize: Resize,
    *,
    vary_background: bool = False,
    known: Callable[[bytes], Result | None] | None = None,
) -> Record[Result]:
    """Read and decode an image. If `known` has the outputs for its key, it is not decoded."""
    record: Record[Result] = Record(sample.name, sample.label)
    try:
        data = sample.read()
        record.digest = content_digest(data)
        record.key = record.digest + decoding_key(data, resize, vary_background)
        record.outputs = known(record.key) if known else None
        if record.outputs is None:
            record.pixels = decode(data, resize, vary_background=vary_background)
    except UnreadableImage as error:
        record.error = str(error)
    return record


def stream(
    items: Iterable[Item],
    loader: Callable[[Item], Record[Result]],
    forward: Forward[Result],
    *,
    on_gpu: bool,
    workers: int | None = None,
) -> Iterator[Record[Result]]:
    """Load each item and fill in its outputs, in order.

    On the CPU each core takes one image at a time from file to outputs. That keeps every core busy, and no
    image's result can depend on another's, even where int8 scales are taken from the input. A GPU takes batches,
    while the cores decode the next two.
    """

    def fill(records: list[Record[Result]]) -> list[Record[Result]]:
        waiting = [(record, record.pixels) for record in records if record.pixels is not None]
        if waiting:
            outputs = forward(np.stack([pixels for _, pixels in waiting]))
            for (record, _), result in zip(waiting, outputs, strict=True):
                record.outputs = result
        return records

    if on_gpu:
        for batch in batched(ordered_map(loader, items), GPU_BATCH):
            yield from fill(batch)
    else:
        yield from ordered_map(lambda item: fill([loader(item)])[0], items, workers)
