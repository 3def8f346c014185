"""Rewriting an ONNX backbone to multiply in int8: with fixed scales for export, or each image's own for training."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from uda.adapt.onnx_export.calibration import Spread, calibrate
from uda.adapt.onnx_export.equalisation import balance
from uda.adapt.onnx_export.layers import (
    Floats,
    Layer,
    activated,
    add,
    backbone_nodes,
    closed,
    constant,
    find_layers,
    opened,
    redirect,
    stored,
)

# int7 is safe on every processor, so it is what an exported file gets. See `FrozenPass.precision`.
LARGEST_WEIGHT = {"int8": 127, "int7": 64}
# The range holds all the values of this share of the images. The rest would cost more in resolution than in clipping.
_UNCLIPPED = 0.75

Grid = tuple[np.float32, np.uint8]
"""The size of a step, and the byte that stands for zero."""


def with_scales_from_the_image(content: bytes, largest_weight: int) -> bytes:
    """The matrices in int8, with no calibration. Give it one image at a time, since a batch would share its scales."""
    model = opened(content)
    graph, products = model.graph, []
    matrices = [layer for layer in find_layers(graph) if not layer.is_convolution]
    # The first block's two-layer perceptron stays in float. On a flat background a few of its values are so large
    # that one scale for the whole image would round the others away, and every later block inherits the error.
    first = max(range(len(matrices)), key=lambda index: len(matrices[index].weight), default=0)
    for layer in matrices[:first] + matrices[first + 2 :]:
        weight, steps = _rounded(layer.weight, largest_weight)
        inputs = layer.input, weight.T, steps, None, layer.bias
        products.append((layer.output, add(graph, "com.microsoft:DynamicQuantizeMatMul", *inputs)))
    return _finished(model, products)


class FixedScales:
    """Makes graphs in ONNX's quantise-dequantise form, which any processor can run on a batch of any images."""

    def __init__(self, content: bytes, images: Sequence[NDArray[np.uint8]]) -> None:
        self._content, graph = content, opened(content).graph
        layers = find_layers(graph)
        if 2 * sum(_work(layer) for layer in layers if not layer.is_convolution) > sum(map(_work, layers)):
            # A transformer's or ConvNeXt's few convolutions would gain little, and round the residual stream.
            layers = [layer for layer in layers if not layer.is_convolution]
        self.parts = [layer.name for layer in layers]
        axes = dict.fromkeys(_byte_maps(graph, layers), 1)
        axes |= {layer.input: 1 if layer.is_convolution else -1 for layer in layers}
        self._spreads = calibrate(content, {str(value.name): axis for value, axis in axes.items()}, images)

    def __call__(self, parts: Collection[str]) -> bytes:
        """The graph with just these layers in int8."""
        model = opened(self._content)
        graph = model.graph
        layers = [layer for layer in find_layers(graph) if layer.name in parts]
        maps = _byte_maps(graph, layers)
        spreads = {value: self._spreads[str(value.name)] for value in (*maps, *(layer.input for layer in layers))}
        balance(graph, layers, spreads)
        rounding = _Rounding(graph, spreads)
        for value in maps:
            rounding.for_every_reader(value)
        products = [(layer.output, rounding.product(layer)) for layer in layers]
        return _finished(model, products)


class _Rounding:
    """Adds the nodes that onnxruntime fuses into its int8 kernels."""

    def __init__(self, graph: ir.Graph, spreads: dict[ir.Value, Spread]) -> None:
        self._graph, self._spreads = graph, spreads
        self._done: dict[ir.Value, tuple[ir.Value, Grid]] = {}

    def for_every_reader(self, value: ir.Value) -> None:
        node = value.producer()
        pooled = (grid for done, grid in self._done.values() if node and node.inputs[0] is done)
        same = next(pooled, None) if node and node.op_type == "MaxPool" else None  # or it would be done in float
        readers = value.consumers()
        rounded, _ = self._round(value, grid=same)
        redirect(value, rounded, readers)

    def product(self, layer: Layer) -> ir.Value:
        graph = self._graph
        rounded, (step, _) = self._round(layer.input, columns=None if layer.is_convolution else layer.weight.shape[1])
        weight, steps = _rounded(layer.weight, LARGEST_WEIGHT["int7"], least_steps=np.abs(layer.bias) / step / 2**29)
        # Rounding the weights shifts each output's mean, and the bias takes that back.
        errors = weight.reshape(len(weight), -1) * steps[:, None] - layer.weight.reshape(len(weight), -1)
        errors = errors.reshape(layer.groups, len(weight) // layer.groups, weight.shape[1], -1).sum(axis=3)
        bias = layer.bias - (errors @ self._spreads[layer.input].mean.reshape(layer.groups, -1, 1)).ravel()
        inputs = (
            rounded,
            add(graph, "DequantizeLinear", weight, steps, np.zeros(len(weight), np.int8), axis=0),
            add(graph, "DequantizeLinear", np.rint(bias / (steps * step)).astype(np.int32), steps * step, axis=0),
        )
        if layer.is_convolution:
            return add(graph, "Conv", *inputs, **layer.node.attributes)
        # Gemm and not MatMul, which would leave the bias as a pass of its own.
        shape = add(
            graph, "Concat", add(graph, "Shape", layer.input, end=-1), np.array([len(weight)], np.int64), axis=0
        )
        return add(graph, "Reshape", add(graph, "Gemm", *inputs, transB=1), shape)

    def _round(self, value: ir.Value, *, grid: Grid | None = None, columns: int | None = None) -> tuple[ir.Value, Grid]:
        if value not in self._done:
            graph, grid = self._graph, grid or _grid(self._spreads[value])
            rows = value if columns is None else add(graph, "Reshape", value, np.array([-1, columns], np.int64))
            self._done[value] = add(graph, "DequantizeLinear", add(graph, "QuantizeLinear", rows, *grid), *grid), grid
        return self._done[value]


def _grid(spread: Spread) -> Grid:
    below, above = (max(0, np.quantile(side.max(axis=1), _UNCLIPPED)) for side in (-spread.least, spread.most))
    step = max(below + above, 1e-6) / 255
    return np.float32(step), np.uint8(round(below / step))


def _rounded(weight: Floats, largest: int, least_steps: Floats | float = 0) -> tuple[NDArray[np.int8], Floats]:
    """Whole numbers, and the size of a step for each output."""
    kernels = weight.reshape(*weight.shape[:2], -1)
    steps = np.maximum(np.abs(kernels).max(axis=(1, 2)) / np.float32(largest), np.maximum(least_steps, 1e-12))
    exact = kernels / steps[:, None, None].astype(np.float32)
    whole = np.rint(exact)
    if kernels.shape[2] > 1:
        # Images are smooth, so a kernel's sum matters most: an edge filter must still give zero on a flat colour.
        # The weights nearest to rounding the other way do so until the sum is right (SQuant, Guo et al. 2022).
        excess = np.rint((whole - exact).sum(axis=2, keepdims=True))
        ranks = ((exact - whole) * np.sign(excess)).argsort(axis=2).argsort(axis=2)
        whole = (whole - np.sign(excess) * (ranks < np.abs(excess))).clip(-largest, largest)
    return whole.astype(np.int8).reshape(weight.shape), steps.astype(np.float32)


def _work(layer: Layer) -> int:
    """Multiplications for one image."""
    sides = [side for side in layer.output.shape or () if isinstance(side, int)]
    return math.prod(sides) * layer.weight[0].size


def _byte_maps(graph: ir.Graph, layers: list[Layer]) -> list[ir.Value]:
    """The maps that stay in bytes from layer to layer: the convolutions' outputs, and their sums and poolings."""
    convolutions = {layer.node for layer in layers if layer.is_convolution}
    maps: list[ir.Value] = []
    for node in backbone_nodes(graph):
        if node in convolutions or (node.op_type in ("Add", "MaxPool") and all(part in maps for part in node.inputs)):
            maps.append(activated(node.outputs[0]))
    return maps


def _shield_float_layers(graph: ir.Graph) -> None:
    """onnxruntime would round the weights of a float layer between two int8 ones, to a range that can overflow."""
    for layer in find_layers(graph):
        if (source := layer.input.producer()) and source.op_type == "DequantizeLinear":
            layer.node.replace_input_with(0, add(graph, "Sum", layer.input))


def _finished(model: ir.Model, products: list[tuple[ir.Value, ir.Value]]) -> bytes:
    for old, new in products:
        redirect(old, new, old.consumers())
    model.graph.sort()
    _shield_float_layers(model.graph)
    for node in model.graph:
        if node.op_type == "Gelu":  # nearly twice as fast, and off by far less than a step of int8
            node.attributes["approximate"] = ir.AttrString("approximate", "tanh")
        elif node.op_type in ("Sub", "Div"):
            _widen_colour_constant(node)
    return closed(model)


def _widen_colour_constant(node: ir.Node) -> None:
    """int8 convolutions put channels last, where normalising would go three values at a time. Make it a row."""
    image, colours = node.inputs[0], constant(node.inputs[1])
    if node.graph is not None and image and image.shape and colours is not None and colours.shape == (1, 3, 1, 1):
        width = image.shape[-1]
        if isinstance(width, int):
            node.replace_input_with(1, stored(node.graph, colours.repeat(width, axis=3)))
