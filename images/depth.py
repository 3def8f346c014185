"""Bringing 16-bit, 32-bit and floating-point pixels to 8 bits, where Pillow's own conversion would clip them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SENSOR_DEPTHS = (8, 10, 12, 14, 16)


def eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Fractions from 0 to 1 are scaled, whole numbers keep their top 8 bits in use, and the rest is stretched."""
    if values.dtype == np.uint8:
        return values
    fractional = values.dtype.kind in "fb"
    if fractional:
        values = values.astype(np.float32)
        finite = np.isfinite(values)
        if not finite.all():
            values[~finite] = values[finite].min() if finite.any() else 0
    low, high = float(values.min()), float(values.max())
    if fractional and low >= 0 and high <= 1:
        return np.asarray(np.rint(values * 255), np.uint8)
    if low >= 0 and high < 2**16 and not (fractional and (values % 1).any()):
        whole = values.astype(np.uint16, copy=False)
        return np.asarray(whole >> (_bits_in_use(whole, high) - 8), np.uint8)
    half_range = (high - low) / 2 or 1  # halved, because the whole range can overflow float32
    return np.asarray(np.rint((values / 2 - low / 2) / half_range * 255), np.uint8)


def _bits_in_use(values: NDArray[np.uint16], brightest: float) -> int:
    # An 8-bit picture that was widened to 16 bits is known by its steps, and must stay as dark as it was.
    if not (values % 257).any() or not (values % 256).any():
        return 16
    return next(bits for bits in _SENSOR_DEPTHS if brightest < 2**bits)
