"""How much faster one network is than another, on one core of this machine."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uda.adapt.data.frozen_pass import probe_images

_ROUNDS, _CALLS = 4, 3


class Runnable(NamedTuple):
    forward: Callable[[NDArray[np.uint8]], object]
    image_size: int

    def seconds(self) -> float:
        image, started = probe_images(self.image_size, 1), time.perf_counter()
        self.forward(image)
        return time.perf_counter() - started


def speedup(old: Runnable, new: Runnable) -> float:
    """They take turns, and each one's quickest call counts, so that other programs disturb the ratio little."""
    rounds = [[min(one.seconds() for _ in range(_CALLS)) for one in (old, new)] for _ in range(_ROUNDS)]
    before, after = np.min(rounds, axis=0)
    return float(before / after)
