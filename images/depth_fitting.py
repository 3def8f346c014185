"""Working out the one scale that a model stores for deep images."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from uda.errors import UnreadableImage
from uda.images.decoding import decode, deep_values
from uda.images.depth import DepthRule, Extent, Scale, extent_of, usual_white
from uda.images.parallel import ordered_map
from uda.images.resize import Resize
from uda.images.samples import Sample

Measure = TypeVar("Measure")

_ODD_SHARE = 0.02  # of the images, at each end, have no say
_VISIBLE = 1 / 16  # of the scale's range
_MOST_WIDTH = 4  # in spans of one image, so that a camera whose offset drifts leaves each 64 grey levels


def fit_depth(source: Iterable[Sample], target: Iterable[Sample] = ()) -> DepthRule:
    """From a few hundred images of each side, with every class of the source among them. 8-bit ones cost a read.

    The source sets the scale, since only its labels say what a level means. A target with another offset or gain is
    then shown as the nearest source images are, which a scale over both sides would prevent. If only the target is
    deep it sets the scale, and none of its images is shown fainter than the source's are.
    """
    source = list(source)
    labels, extents = _measured(_extent, source)
    if extents:
        scale = _scale(extents)
        return replace(scale, tells_classes=_differ_in_level(labels, extents, scale))
    if not (extents := _measured(_extent, target)[1]):
        return "auto"
    scale, contrasts = _scale(extents), _measured(_contrast, source)[1]
    least = float(np.quantile(contrasts, _ODD_SHARE)) if contrasts else 0
    return replace(scale, faintest=max(scale.faintest, least * scale.width))


def _scale(extents: list[Extent]) -> Scale:
    def bounds(values: list[float]) -> tuple[float, float]:
        least, most = np.quantile(values, [_ODD_SHARE, 1 - _ODD_SHARE], method="nearest")
        return float(least), float(most)

    low, high = bounds([one.low for one in extents])[0], bounds([one.high for one in extents])[1]
    faintest, widest = bounds([one.span for one in extents])
    whites = {one.white if one.literal else None for one in extents}
    if len(whites) == 1 and (white := whites.pop()):
        return Scale(0.0, white, white, 0.0)
    # Renders and photographs fill their type's range, and should look as their 8-bit copies do.
    if (white := usual_white(low, high)) and high - low >= white / 2:
        low, high = 0.0, white
    high = high if high > low else low + 1
    return Scale(low, high, min(high - low, _MOST_WIDTH * widest or high - low), faintest)


def _differ_in_level(labels: list[str | None], extents: list[Extent], scale: Scale) -> bool:
    """Whether the darkest or the brightest value varies between classes visibly, and more than within them."""
    _, classes = np.unique(np.array(labels, str), return_inverse=True)
    ends = np.array([one[:2] for one in extents]).clip(scale.low, scale.high) / (scale.high - scale.low)
    means = np.array([ends[classes == index].mean(axis=0) for index in range(classes.max() + 1)])
    within = np.square(ends - means[classes]).sum(axis=0) / max(len(ends) - len(means), 1)
    return bool(((means[classes].var(axis=0) > within) & (np.ptp(means, axis=0) > _VISIBLE)).any())


def _extent(data: bytes) -> Extent | None:
    values = deep_values(data)
    return None if values is None else extent_of(values)


def _contrast(data: bytes) -> float:
    return extent_of(decode(data, Resize(128, interpolation="nearest"))).span / 255


def _measured(
    measure: Callable[[bytes], Measure | None], samples: Iterable[Sample]
) -> tuple[list[str | None], list[Measure]]:
    """The labels and the measures of the images that have one."""

    def attempt(sample: Sample) -> tuple[str | None, Measure | None]:
        with suppress(UnreadableImage):  # the run lists it later
            return sample.label, measure(sample.read())
        return None, None

    found = [(label, value) for label, value in ordered_map(attempt, samples) if value is not None]
    return [label for label, _ in found], [value for _, value in found]
