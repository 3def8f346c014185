"""Measuring the values that flow through an ONNX graph, channel by channel."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from uda.adapt.onnx_export.layers import Floats
from uda.images import ordered_map
from uda.infer.session import Session


@dataclass(frozen=True)
class Spread:
    """One tensor's values. `least` and `most` are shaped (images, channels)."""

    least: Floats
    most: Floats
    mean: Floats

    def rescaled(self, shift: Floats | float, scale: Floats | float) -> "Spread":
        return Spread(*((values - shift) / scale for values in (self.least, self.most, self.mean)))

    @property
    def reach(self) -> Floats:
        """The largest magnitude in each channel."""
        return np.maximum(-self.least, self.most).max(axis=0)


def calibrate(
    content: bytes, channel_axes: Mapping[str, int | None], images: Iterable[NDArray[np.uint8]]
) -> dict[str, Spread]:
    """The spread of each named tensor over the `images`. With None for an axis, the tensor counts as one channel."""
    model = onnx.load_from_string(content)
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in channel_axes)
    session = Session(model.SerializeToString(), "cpu")

    def measure(image: NDArray[np.uint8]) -> list[Floats]:
        summaries = []
        for values, axis in zip(session(image[None]).values(), channel_axes.values(), strict=True):
            others = None if axis is None else tuple(np.delete(np.arange(values.ndim), axis))
            summaries.append(np.reshape([values.min(others), values.max(others), values.mean(others)], (3, -1)))
        return summaries

    by_tensor = (np.stack(summaries, axis=1) for summaries in zip(*ordered_map(measure, images), strict=True))
    return {
        name: Spread(least, most, mean.mean(axis=0))
        for name, (least, most, mean) in zip(channel_axes, by_tensor, strict=True)
    }
