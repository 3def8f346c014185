"""An ONNX backbone in int8, by onnxruntime: with fixed scales for export, or each image's own for the frozen pass."""

import copy
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from uda.adapt.onnx_export.calibration import Images, calibrate
from uda.adapt.onnx_export.conversion import quiet
from uda.adapt.onnx_export.layers import Layer, backbone_nodes, find_layers

_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool")
_KINDS = ["Conv", "Gemm", "MatMul", *_BETWEEN_CONVOLUTIONS]
_LARGEST_WEIGHT = 64  # onnxruntime's `reduce_range`, which cannot overflow on any processor


def with_scales_from_the_image(content: bytes, output: str, *, reduce_range: bool) -> bytes:
    """The matrices in int8, with no calibration. Give it one image at a time, since a batch would share its scales."""
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load_from_string(content)
    names = [layer.node.name for layer in _safe_matrices(find_layers(model.graph, output))]
    if not names:  # which onnxruntime would take to mean every node
        return content
    with quiet(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=reduce_range, nodes_to_quantize=names)
        return path.read_bytes()


class FixedScales:
    """Makes graphs in ONNX's quantise-dequantise form, which any processor can run on a batch of any images."""

    def __init__(self, content: bytes, images: Images) -> None:
        layers = find_layers(onnx.load_from_string(content).graph)
        if 2 * sum(layer.work for layer in layers if layer.is_convolution) < sum(layer.work for layer in layers):
            # A transformer's or ConvNeXt's few convolutions would gain little, and round the residual stream.
            layers = _safe_matrices(layers) or layers
        self.parts = [layer.node.name for layer in layers]
        self._content, self._ranges = content, calibrate(content, _KINDS, images) if layers else None

    def __call__(self, parts: Collection[str]) -> bytes:
        """The graph with just these layers in int8."""
        from onnxruntime.quantization import QDQQuantizer, QuantType

        model = onnx.load_from_string(self._content)
        for layer in find_layers(model.graph):
            if layer.is_convolution and layer.node.name in parts:
                kernels = round_kernels(numpy_helper.to_array(layer.weight))
                layer.weight.CopyFrom(numpy_helper.from_array(kernels, layer.weight.name))
        with quiet():
            quantiser = QDQQuantizer(
                model,
                per_channel=True,
                reduce_range=True,
                weight_qType=QuantType.QInt8,
                activation_qType=QuantType.QUInt8,
                tensors_range=copy.deepcopy(self._ranges),  # it edits them
                nodes_to_quantize=[*parts, *_staying_in_bytes(model.graph, parts)],
                nodes_to_exclude=[],
                op_types_to_quantize=_KINDS,
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
            )
            _shield_float_layers(quantiser.quantize_model().graph)
            quantiser.model.topological_sort()
        return bytes(quantiser.model.model.SerializeToString())


def round_kernels(weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """A convolution's weights on the grid that onnxruntime will choose, with each kernel's sum kept.

    Images are smooth, so the sum matters most: an edge filter must still give zero on a flat colour. The weights
    nearest to rounding the other way do so until the sum is right (SQuant, Guo et al. 2022).
    """
    kernels = weight.reshape(*weight.shape[:2], -1)
    steps = np.maximum(np.abs(kernels).max(axis=(1, 2), keepdims=True), 1e-12) / _LARGEST_WEIGHT
    exact = kernels / steps
    whole = np.rint(exact)
    excess = np.rint((whole - exact).sum(axis=2, keepdims=True))
    ranks = ((exact - whole) * np.sign(excess)).argsort(axis=2).argsort(axis=2)
    return ((whole - np.sign(excess) * (ranks < np.abs(excess))) * steps).reshape(weight.shape)


def _safe_matrices(layers: list[Layer]) -> list[Layer]:
    """All but the first block's two-layer perceptron, which ends in the first of the widest sums.

    On a flat background a few of its values are so large that one scale for the whole image would round the others
    away, and every later block inherits the error.
    """
    matrices = [layer for layer in layers if not layer.is_convolution]
    last = max(range(len(matrices)), key=lambda index: matrices[index].fan_in, default=0)
    return [layer for index, layer in enumerate(matrices) if index not in (last - 1, last)]


def _staying_in_bytes(graph: onnx.GraphProto, parts: Collection[str]) -> list[str]:
    """The activations, sums and poolings that take nothing but the outputs of int8 convolutions, or each other's."""
    maps, names = set(), []
    for node in backbone_nodes(graph):
        if node.op_type == "Conv" and node.name in parts:
            maps.add(node.output[0])
        elif node.op_type in _BETWEEN_CONVOLUTIONS and maps >= set(node.input[: 2 if node.op_type == "Add" else 1]):
            maps.add(node.output[0])
            names.append(node.name)
    return names


def _shield_float_layers(graph: onnx.GraphProto) -> None:
    """On loading, onnxruntime would round the weights of a float layer between int8 ones, to a range that overflows."""
    rounded = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    weights = {weight.name for weight in graph.initializer}
    for node in list(graph.node):
        if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[0] in rounded and node.input[1] in weights:
            graph.node.append(helper.make_node("Sum", node.input[:1], [name := f"{node.name}_input"], name))
            node.input[0] = name
