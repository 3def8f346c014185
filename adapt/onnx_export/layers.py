"""Finding a backbone's nodes, and its convolutions and matrix products, in an ONNX graph."""

import math
from typing import NamedTuple

import onnx


class Layer(NamedTuple):
    """A product with constant weights."""

    node: onnx.NodeProto
    weight: onnx.TensorProto
    fan_in: int
    """How many values are summed for each output."""
    work: int
    """Multiplications for one image."""

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"


def backbone_nodes(graph: onnx.GraphProto, output: str = "embedding") -> list[onnx.NodeProto]:
    """Those that lead to `output`. The head is cheap and sensitive, so it is left alone."""
    needed, nodes = {output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def find_layers(graph: onnx.GraphProto, output: str = "embedding") -> list[Layer]:
    weights = {weight.name: weight for weight in graph.initializer if weight.data_type == onnx.TensorProto.FLOAT}
    shapes = {value.name: value.type.tensor_type.shape.dim for value in (*graph.value_info, *graph.output)}
    layers = []
    for node in backbone_nodes(graph, output):
        weight = weights.get(node.input[1]) if node.op_type in ("Conv", "MatMul", "Gemm") else None
        if weight and len(weight.dims) == (4 if node.op_type == "Conv" else 2):
            outputs_first = node.op_type == "Conv" or any(part.name == "transB" and part.i for part in node.attribute)
            fan_in = math.prod(weight.dims[1:]) if outputs_first else weight.dims[0]
            outputs = math.prod(side.dim_value or 1 for side in shapes.get(node.output[0], ()))
            layers.append(Layer(node, weight, fan_in, fan_in * outputs))
    return layers
