"""Bringing deep pixels (16-bit, 32-bit, floating-point) to 8 bits, keeping both their contrast and their level."""

import math
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from uda.errors import InputError

_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
_FILLS = (0, 65_535, -32_768, 32_767, -9_999)  # what cameras and maps write for dead, saturated or missing pixels
_LARGEST = 1e30  # maps also mark missing pixels with the largest float
_LOOKED_AT = 256**2
_USUAL_CONTRAST = 3 / 4
_FAINTEST_FRACTIONS = 1 / 8
_FAINTEST_SUBJECT = 1 / 32


class Extent(NamedTuple):
    """The range of an image's values, outliers aside."""

    low: float
    high: float
    white: float | None
    """The top of the usual range that holds them: 1, 255, 1,023 and so on. None if no such range does."""
    literal: bool
    """Whether this is an ordinary picture stored in a wider type, so that its darkness is meant."""

    @property
    def span(self) -> float:
        return self.high - self.low


@dataclass(frozen=True)
class Scale:
    """Black to white covers `width` values, somewhere between `low` and `high`: higher for an image that lies higher.

    Where `width` is all of that range, this is one linear map for every image. An image that does not fit it is
    shown as the nearest that would: the range follows one that lies outside it, widens for one that spans more than
    `width`, and narrows for one that spans less than `faintest`.
    """

    low: float
    high: float
    width: float
    faintest: float
    tells_classes: bool = False
    """Whether the source's classes differ in level, so that neither a network nor its training may discard that."""

    def __post_init__(self) -> None:
        numbers = all(type(value) in (int, float) and math.isfinite(value) for value in astuple(self)[:4])
        if not (numbers and self.low < self.high and self.width > 0 and self.faintest >= 0):
            raise InputError(f"A scale must be finite, with `low` under `high` and a positive `width`, not {self}.")

    @classmethod
    def alone(cls, extent: Extent) -> "Scale":
        """For an image that is compared with no other."""
        if extent.white is None:
            return cls(extent.low, extent.high, extent.span, 0) if extent.span else cls(0, 1, 1, 0)
        return cls(0, extent.white, extent.white, 0 if extent.literal else _USUAL_CONTRAST * extent.white)

    def window(self, extent: Extent) -> tuple[float, float]:
        """The value that becomes black, and how far above it white is."""
        span, slack = extent.span, self.high - self.low - extent.span
        width = max(span, self.width * span / self.faintest if 0 < span < self.faintest else self.width)
        level = min(max((extent.low - self.low) / slack, 0), 1) if slack > 0 else 0.5
        return extent.low - level * (width - span), width


DepthRule: TypeAlias = Scale | Literal["auto", "bits"]
"""One scale for all images, a scale for each, or what release 0.1.0 did."""


def eight_bits(values: NDArray[Any], rule: DepthRule) -> NDArray[np.uint8]:
    """For (height, width[, channels]) values. Those that are not a number become black."""
    if values.dtype == np.uint8:
        return values
    if rule == "bits" or values.dtype == bool:
        return _top_bits(values)
    extent = extent_of(values)
    black, width = (rule if isinstance(rule, Scale) else Scale.alone(extent)).window(extent)
    grey: NDArray[Any] = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64)
    with np.errstate(over="ignore"):
        grey -= black
        grey *= 255 / width
    return np.rint(np.fmin(np.fmax(grey, 0, out=grey), 255, out=grey), out=grey).astype(np.uint8)


def extent_of(values: NDArray[Any]) -> Extent:
    step = (
        math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _LOOKED_AT)) | 1
    )  # odd, to meet every row of a mosaic
    kept = _without_outliers(np.atleast_3d(values[::step, ::step]).astype(np.float64))
    if not kept.size:
        return Extent(0.0, 0.0, 1.0, True)
    low, high = float(kept.min()), float(kept.max())
    white = usual_white(low, high)

    def in_steps_of(size: float) -> bool:
        return not 0 < high - low < size / 2 and bool(np.abs(kept / size - np.rint(kept / size)).max() < 1e-3)

    if white == 1 and values.dtype.kind == "f":
        return Extent(low, high, 1.0, high - low >= _FAINTEST_FRACTIONS or in_steps_of(1 / 255))
    if white and white <= 255:
        return Extent(low, high, 255.0, in_steps_of(1))
    # An 8-bit picture that was widened to 16 bits is known by its steps.
    if white and (size := next(filter(in_steps_of, (257, 256)), None)):
        return Extent(low, high, 255.0 * size, True)
    return Extent(low, high, white, False)


def usual_white(low: float, high: float) -> float | None:
    tops = (1.0, *(2.0**bits - 1 for bits in _SENSOR_DEPTHS))
    return next((top for top in tops if low >= 0 and high <= top), None)


def _without_outliers(values: NDArray[np.float64]) -> NDArray[np.float64]:
    known = np.abs(values) < _LARGEST
    fills = np.isin(values, _FILLS)
    rest = _near_the_blocks(values, known & ~fills)
    if not rest.size or (fills & (values >= 0)).mean() >= 0.5:
        whole = _near_the_blocks(values, known)
        # A black or white ground belongs to the picture, unless it would leave the rest a few grey levels.
        if not (rest.size and whole.size and 0 < np.ptp(rest) < _FAINTEST_SUBJECT * np.ptp(whole)):
            return whole
    return rest


def _near_the_blocks(values: NDArray[np.float64], usable: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Percentiles would take a small object for outliers. The medians of 3x3 blocks keep it, and lose a hot pixel."""
    rows, columns = (side // 3 for side in values.shape[:2])
    blocks = np.where(usable, values, np.nan)[: 3 * rows, : 3 * columns].reshape(rows, 3, columns, 3, values.shape[2])
    medians = np.sort(blocks.transpose(0, 2, 4, 1, 3).reshape(-1, 9))[:, 4]
    medians = medians[~np.isnan(medians)]
    if not medians.size or not (reach := np.ptp(medians)):
        return values[usable]
    return values[(medians.min() - reach <= values) & (values <= medians.max() + reach)]


def _top_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Fractions from 0 to 1 are scaled, whole numbers keep their top 8 bits in use, and the rest is stretched."""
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
        widened = not (whole % 257).any() or not (whole % 256).any()
        bits = 16 if widened else next(bits for bits in _SENSOR_DEPTHS if high < 2**bits)
        return np.asarray(whole >> (bits - 8), np.uint8)
    half_range = (high - low) / 2 or 1  # halved, because the whole range can overflow float32
    return np.asarray(np.rint((values / 2 - low / 2) / half_range * 255), np.uint8)
