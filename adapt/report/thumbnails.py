"""Galleries of small embedded pictures, each within a fixed amount of decoding."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from uda.adapt.data.domains import Domain
from uda.adapt.report import charts
from uda.adapt.report.markup import Html, name, tag
from uda.errors import UnreadableImage
from uda.images import decode, dimensions
from uda.infer.stream import content_digest
from uda.models.architecture import Architecture

GALLERY_PIXELS = 30_000_000
"""What one gallery may decode, counted in pixels of a PNG."""


def at_hand(side: Domain, among: int) -> list[int]:
    """The positions, of the domain's first `among`, of the distinct images that the survey kept."""
    digests = side.features.ordered_digests[:among]
    return sorted({digest: place for place, digest in enumerate(digests) if digest in side.survey.kept}.values())


def gallery(
    side: Domain, architecture: Architecture, captions: Mapping[int, Iterable[str]], *, share: float = 1.0
) -> Html:
    """The images at some positions that are `at_hand`, as the network sees them, each over its lines of caption.

    It may decode this `share` of what one gallery may.
    """
    # Reduced JPEG decoding cannot be seen at this size, even where the model itself does without it.
    resize, domain = replace(architecture.resize, draft=True), side.features
    figures, left = [], share * GALLERY_PIXELS
    for position, lines in captions.items():
        row = int(domain.rows[position])
        sample = side.survey.kept[domain.digests[row]]
        pixels, excuse = domain.store[row].numpy() if domain.holds_images else None, "too large to preview"
        if pixels is None and left > 0:
            with suppress(UnreadableImage):
                data = sample.read()
                if content_digest(data) == domain.digests[row] and (left := left - _cost(data)) >= 0:
                    pixels = decode(data, resize, vary_background=sample.label is not None)
            excuse = excuse if left < 0 else "changed during the run"
        if pixels is None:
            picture = tag("div", excuse, kind="blank")
        else:
            picture = _picture(pixels, architecture.crop_fraction, sample.name)
        caption = (*(tag("span", line) for line in lines), tag("small", name(PurePath(sample.name).name)))
        figures.append(tag("figure", picture, tag("figcaption", *caption), title=sample.name))
    return tag("div", *figures, kind="gallery")


def _cost(data: bytes) -> float:
    """A JPEG is decoded at an eighth of its size. HEIC and AVIF take longer than PNG."""
    width, height = dimensions(data)
    return width * height * (0.2 if data.startswith(b"\xff\xd8") else 2 if data[4:8] == b"ftyp" else 1)


def _picture(pixels: NDArray[np.uint8], window: float, description: str) -> Html:
    side = round(len(pixels) * window)
    start = (len(pixels) - side) // 2
    return charts.picture(pixels[start : start + side, start : start + side], description)
