"""Frames that show nothing, as from a covered lens or a dead sensor. A model is taught not to be sure of them."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from uda.adapt.data.features import Features, collect
from uda.adapt.data.frozen_pass import FrozenPass
from uda.images import Sample

_BLANK = [(0,), (80,), (160,), (255,), (200, 40, 40), (40, 200, 40), (40, 40, 200), (220, 200, 60)]
_NOISY = [(level, channels, side) for level in (6, 80) for channels in (1, 3) for side in (32, 96, 256)]


def empty_frames(frozen: FrozenPass) -> Features:
    return collect(frozen(_samples()), "the empty frames")


def _samples() -> Iterator[Sample]:
    random = np.random.default_rng(0)
    frames = [np.full((32, 32, 3), colour) for colour in _BLANK]
    frames += [random.normal(128, level, (side, side, channels)) + np.zeros(3) for level, channels, side in _NOISY]
    for number, frame in enumerate(frames):
        file = io.BytesIO()
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(file, "png", compress_level=0)
        yield Sample(f"empty frame {number}", None, file.getvalue())
