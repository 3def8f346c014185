"""int8 for networks such as MobileNet: the weights are stored in bytes, and the arithmetic stays in fp32.

Their depthwise convolutions give each channel a range of its own, so one scale for a whole feature map loses most of
the embedding. Their int8 kernels are hardly faster either.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper

from uda.adapt.onnx_export.layers import Layer, find_layers

_SMALLEST = 10_000  # weights. Smaller layers take little room, and are the most sensitive.


def is_depthwise(content: bytes) -> bool:
    """Whether most of the work is in convolutions, of which some filter each channel by itself."""
    layers = find_layers(onnx.load_from_string(content).graph)
    convolutions = [layer for layer in layers if layer.is_convolution]
    most = 2 * sum(layer.work for layer in convolutions) > sum(layer.work for layer in layers)
    return most and any(map(_filters_each_channel, convolutions))


def _filters_each_channel(layer: Layer) -> bool:
    return layer.weight.dims[1] == 1 and any(part.name == "group" and part.i > 1 for part in layer.node.attribute)


class StoredWeights:
    """Makes graphs whose weights onnxruntime expands once, on loading."""

    def __init__(self, content: bytes) -> None:
        layers = find_layers(onnx.load_from_string(content).graph)
        dense = [layer for layer in layers if layer.is_convolution and not _filters_each_channel(layer)]
        large = [layer for layer in dense if np.prod(layer.weight.dims) >= _SMALLEST]
        self._content, self.parts = content, [layer.node.name for layer in large or dense]

    def __call__(self, parts: Collection[str]) -> bytes:
        """The graph with just these layers' weights in int8."""
        model = onnx.load_from_string(self._content)
        weights = {layer.weight.name: layer.weight for layer in find_layers(model.graph) if layer.node.name in parts}
        for name, weight in weights.items():
            exact = numpy_helper.to_array(weight)
            steps = np.maximum(np.abs(exact).max(axis=(1, 2, 3), keepdims=True), 1e-12) / 127
            stored, scale, cast = (f"{name}_{suffix}" for suffix in ("int8", "scale", "cast"))
            weight.CopyFrom(numpy_helper.from_array(np.rint(exact / steps).astype(np.int8), stored))
            model.graph.initializer.append(numpy_helper.from_array(steps, scale))
            # onnxruntime folds these two. It would run a DequantizeLinear again for every image.
            model.graph.node.insert(0, helper.make_node("Mul", [cast, scale], [name]))
            model.graph.node.insert(0, helper.make_node("Cast", [stored], [cast], to=onnx.TensorProto.FLOAT))
        return bytes(model.SerializeToString())
