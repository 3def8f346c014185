"""Rewriting an ONNX backbone in half precision, wherever its values fit."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from uda.adapt.onnx_export.calibration import calibrate
from uda.adapt.onnx_export.layers import add, backbone_nodes, closed, constant, opened, redirect, stored

# Those with a half-precision kernel on CUDA and nothing to accumulate in it. The rest stay in fp32.
_KINDS = {
    *("Conv", "Gemm", "MatMul", "Add", "Mul", "LayerNormalization", "Softmax", "MaxPool", "AveragePool"),
    *("Relu", "Gelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("Reshape", "Transpose", "Concat", "Slice", "Split", "Squeeze", "Unsqueeze"),
}
# A CPU works most of these in fp32 all the same, so no check there would see the overflow that a GPU would have.
_LARGEST_WEIGHT = float(np.finfo(np.float16).max)
_LARGEST_VALUE = _LARGEST_WEIGHT / 4


class HalfPrecision:
    """Makes graphs whose input, head and outputs are as they were."""

    def __init__(self, content: bytes, images: Sequence[NDArray[np.uint8]]) -> None:
        self._content = content
        nodes = [node for node in backbone_nodes(opened(content).graph) if node.op_type in _KINDS and _floats(node)]
        flowing = {str(value.name): None for node in nodes for value in _floats(node) if constant(value) is None}
        spreads = calibrate(content, flowing, images)

        def fits(value: ir.Value) -> bool:
            if (weights := constant(value)) is not None:
                return bool(np.abs(weights).max(initial=0) <= _LARGEST_WEIGHT)
            return bool(spreads[str(value.name)].reach.max() <= _LARGEST_VALUE)

        self.parts = [str(node.name) for node in nodes if all(map(fits, _floats(node)))]

    def __call__(self, parts: Collection[str]) -> bytes:
        """The graph with just these nodes in fp16."""
        model = opened(self._content)
        graph = model.graph
        halves: dict[ir.Value, ir.Value] = {}
        for node in [node for node in graph if node.name in parts]:
            for position, value in enumerate(node.inputs):
                if value is not None and value.dtype == ir.DataType.FLOAT:
                    if value not in halves:
                        halves[value] = _halved(graph, value)
                    node.replace_input_with(position, halves[value])
            for half in node.outputs:
                readers = half.consumers()
                whole = add(graph, "Cast", half, to=ir.DataType.FLOAT)  # dropped if every reader is in fp16 too
                redirect(half, whole, readers)
                whole.type, half.type = ir.TensorType(ir.DataType.FLOAT), ir.TensorType(ir.DataType.FLOAT16)
                halves[whole] = half
        return closed(model)


def _floats(node: ir.Node) -> list[ir.Value]:
    """Its fp32 inputs and outputs, or none unless all its outputs are."""
    if any(value.dtype != ir.DataType.FLOAT for value in node.outputs):
        return []
    return [value for value in (*node.inputs, *node.outputs) if value is not None and value.dtype == ir.DataType.FLOAT]


def _halved(graph: ir.Graph, value: ir.Value) -> ir.Value:
    if (weights := constant(value)) is not None:
        return stored(graph, weights.astype(np.float16))
    return add(graph, "Cast", value, to=ir.DataType.FLOAT16)
