"""Streaming images through a network, with reading and decoding overlapped."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..images import Resize, Sample, UnreadableImage, decode, may_be_transparent, ordered_map

Item = TypeVar("Item")
Forward = Callable[[NDArray[np.uint8]], Sequence[NDArray[Any]]]
"""From a batch of decoded images to a network's outputs, each with a row per image."""

GPU_BATCH = 64


@dataclass(slots=True)
class Record:
    """One image on its way: it ends with either `outputs` or `error`."""

    name: str
    label: str | None
    digest: bytes = b""
    """A hash of the file's content, which identifies the image whatever its name or place."""
    key: bytes = b""
    """The digest, and whether the background was varied: an opaque image has one key as source and as target."""
    pixels: NDArray[np.uint8] | None = None
    outputs: Sequence[NDArray[Any]] = ()
    error: str | None = None


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def content_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def load(
    sample: Sample,
    resize: Resize,
    *,
    vary_background: bool = False,
    known: Callable[[bytes], Sequence[NDArray[Any]]] | None = None,
) -> Record:
    """Read and decode an image. If `known` has the outputs for its key, it is not decoded."""
    record = Record(sample.name, sample.label)
    try:
        data = sample.read()
        record.digest = content_digest(data)
        record.key = record.digest + bytes([vary_background and may_be_transparent(data)])
        record.outputs = known(record.key) if known else ()
        if not record.outputs:
            record.pixels = decode(data, resize, vary_background=vary_background)
    except UnreadableImage as error:
        record.error = str(error)
    return record


def stream(
    items: Iterable[Item],
    loader: Callable[[Item], Record],
    forward: Forward,
    *,
    on_gpu: bool,
    workers: int | None = None,
) -> Iterator[Record]:
    """Load each item and fill in its outputs, in order.

    On the CPU each core takes one image at a time from file to outputs. That keeps every core busy, and no
    image's result can depend on another's, even where int8 scales are taken from the input. A GPU takes batches,
    while the cores decode the next two.
    """

    def fill(records: list[Record]) -> list[Record]:
        waiting = [(record, record.pixels) for record in records if record.pixels is not None]
        if waiting:
            outputs = forward(np.stack([pixels for _, pixels in waiting]))
            for row, (record, _) in enumerate(waiting):
                record.outputs = [output[row] for output in outputs]
        return records

    if on_gpu:
        for batch in batched(ordered_map(loader, items), GPU_BATCH):
            yield from fill(batch)
    else:
        yield from ordered_map(lambda item: fill([loader(item)])[0], items, workers)
