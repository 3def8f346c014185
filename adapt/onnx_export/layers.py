"""Finding the convolutions and matrix products in an ONNX graph, and the small edits that quantising makes."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common as passes

Floats = NDArray[np.floating[Any]]


@dataclass
class Layer:
    """A product with constant weights, together with any constant scale and bias that follow it."""

    node: ir.Node
    input: ir.Value
    output: ir.Value
    weight: Floats
    """Shaped (outputs, inputs), and then the kernel's sides for a convolution."""
    bias: Floats

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)


def opened(content: bytes) -> ir.Model:
    """A copy to edit. The same content always gives the same names."""
    return ir.from_proto(onnx.load_from_string(content))


def closed(model: ir.Model) -> bytes:
    """The file's content, in order and without what the edits have left unused."""
    model.graph.sort()
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    return bytes(ir.to_proto(model).SerializeToString())


def backbone_nodes(graph: ir.Graph) -> list[ir.Node]:
    """Those that lead to the last output, the embedding. The head is cheap and sensitive, so it is left alone."""
    needed, nodes = {graph.outputs[-1]}, []
    for node in reversed(graph):
        if needed.intersection(node.outputs):
            needed.update(value for value in node.inputs if value is not None)
            nodes.append(node)
    return nodes[::-1]


def find_layers(graph: ir.Graph) -> list[Layer]:
    return [layer for node in backbone_nodes(graph) if (layer := _as_layer(node))]


def _as_layer(node: ir.Node) -> Layer | None:
    if node.op_type not in ("Conv", "MatMul", "Gemm") or node.inputs[0] is None:
        return None
    weight, *biases = (constant(value) for value in node.inputs[1:] if value is not None)
    if weight is None or weight.dtype != np.float32 or weight.ndim != (4 if node.op_type == "Conv" else 2):
        return None
    settings = node.attributes
    if settings.get_int("transA") or {settings.get_float("alpha", 1.0), settings.get_float("beta", 1.0)} != {1.0}:
        return None
    if node.op_type != "Conv" and not settings.get_int("transB"):
        weight = weight.T
    bias = biases[0] if biases else np.zeros(len(weight), np.float32)
    if bias is None or bias.shape != (len(weight),):
        return None
    layer = Layer(node, node.inputs[0], node.outputs[0], weight, bias)
    while not layer.is_convolution and (after := only_reader(layer.output, "Add", "Mul")):
        values = constant(after.inputs[after.inputs[0] is layer.output])
        if values is None or values.shape != bias.shape:
            break
        if after.op_type == "Add":
            layer.bias = layer.bias + values
        else:
            layer.weight, layer.bias = layer.weight * values[:, None], layer.bias * values
        layer.output = after.outputs[0]
    return layer


def constant(value: ir.Value | None) -> NDArray[Any] | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def only_reader(value: ir.Value, *kinds: str) -> ir.Node | None:
    """The one node that uses `value`, if there is just one and it is of these kinds."""
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and readers[0].op_type in kinds and not value.is_graph_output() else None


def activated(value: ir.Value) -> ir.Value:
    """Past a ReLU or a clamp, if that is all that follows. Rounding to a range does their work."""
    after = only_reader(value, "Relu", "Clip")
    return after.outputs[0] if after else value


def stored(graph: ir.Graph, values: NDArray[Any] | np.generic) -> ir.Value:
    name = f"constant_{len(graph.initializers)}"
    value = ir.Value(name=name, const_value=ir.tensor(np.array(values, order="C"), name=name))
    graph.register_initializer(value)
    return value


def add(graph: ir.Graph, kind: str, *inputs: ir.Value | NDArray[Any] | np.generic | None, **settings: Any) -> ir.Value:
    """Append a node and give its output. Arrays become constants."""
    values = [stored(graph, part) if isinstance(part, np.ndarray | np.generic) else part for part in inputs]
    domain, _, kind = kind.rpartition(":")
    node = ir.node(kind, values, settings, domain=domain)
    graph.append(node)
    if domain:
        graph.opset_imports[domain] = 1
    return node.outputs[0]


def redirect(old: ir.Value, new: ir.Value, readers: Collection[ir.Node]) -> None:
    """Have the `readers` of `old`, and the graph's outputs, use `new`."""
    for node, position in list(old.uses()):
        if node in readers:
            node.replace_input_with(position, new)
    if old.is_graph_output() and old.graph is not None:
        old.graph.outputs[old.graph.outputs.index(old)] = new
        name, old.name = old.name, f"{old.name}_before"
        new.name, new.type, new.shape = name, old.type, old.shape
