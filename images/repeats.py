"""A labelled table may name a file twice, as tables that were joined or corrected do."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uda.errors import InputError
from uda.images.samples import ImageSet, Sample
from uda.text import listed, printable


def each_file_once(images: ImageSet, table: str) -> ImageSet:
    """A repeated row counts once, and a file with two labels is an error. This keeps eight bytes a row, and briefly."""
    hashes = np.sort(np.fromiter((hash(file) for file in map(_file, images) if file), np.int64))
    suspects = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
    if not suspects:
        return images
    labels: dict[str, str | None] = {}
    repeats = set()
    for position, sample in enumerate(images):
        if (file := _file(sample)) and hash(file) in suspects:
            if file in labels:
                repeats.add(position)
            if labels.setdefault(file, sample.label) != sample.label:
                raise InputError(
                    f"{printable(table)} gives {printable(sample.name)} two labels, "
                    f"{listed([str(labels[file]), str(sample.label)])}. An image has one class: remove the wrong row."
                )

    def samples() -> Iterator[Sample]:
        return (sample for position, sample in enumerate(images) if position not in repeats)

    return replace(images, samples=samples, count=images.count and images.count - len(repeats), seek=None)


def _file(sample: Sample) -> str | None:
    return os.path.normpath(sample.content) if isinstance(sample.content, str) else None
