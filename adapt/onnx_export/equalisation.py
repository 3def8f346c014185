"""Evening out a tensor's channels before it is rounded, since they all share one int8 scale.

Each channel is divided by a factor, and the weights that read it are multiplied by the same, which changes no result.
This is SmoothQuant (Xiao et al. 2023) for matrices, and channel equalisation (Nagel et al. 2019) for convolutions.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from uda.adapt.onnx_export.calibration import Spread
from uda.adapt.onnx_export.layers import Floats, Layer, activated, add, constant, only_reader, stored

# A channel that was quiet in calibration may not be later, so none is magnified without limit.
_QUIETEST_MAP, _QUIETEST_COLUMN, _LIGHTEST_WEIGHTS = 0.05, 0.001, 0.05


def balance(graph: ir.Graph, layers: list[Layer], spreads: dict[ir.Value, Spread]) -> None:
    """Change the `layers`, the nodes that feed them and the `spreads` to match."""
    by_input = defaultdict(list)
    for layer in layers:
        by_input[layer.input].append(layer)
    for value, readers in by_input.items():
        if not readers[0].is_convolution:
            _before_matrices(graph, value, readers, spreads)
    for maker in filter(lambda layer: layer.is_convolution, layers):
        if only_reader(maker.output, "Relu"):  # a positive factor passes through ReLU and through pooling
            maps = [activated(maker.output)]
            if pool := only_reader(maps[0], "MaxPool"):
                maps.append(pool.outputs[0])
            readers = by_input[maps[-1]]
            if _are_all_readers(readers, maps[-1]) and all(r.is_convolution and r.groups == 1 for r in readers):
                factors = _move_into(readers, spreads[maps[0]].reach, _QUIETEST_MAP)
                maker.weight, maker.bias = maker.weight / factors[:, None, None, None], maker.bias / factors
                spreads.update({value: spreads[value].rescaled(0, factors) for value in maps})


def _before_matrices(graph: ir.Graph, value: ir.Value, readers: list[Layer], spreads: dict[ir.Value, Spread]) -> None:
    spread, norm = spreads[value], value.producer()
    if norm and norm.op_type == "LayerNormalization" and len(norm.inputs) == 3 and _are_all_readers(readers, value):
        gain, offset = map(constant, norm.inputs[1:])
        if gain is not None and offset is not None:  # the norm can scale the channels, and centre them too, for free
            shift = (spread.least.min(axis=0) + spread.most.max(axis=0)) / 2
            for reader in readers:
                reader.bias = reader.bias + reader.weight @ shift
            factors = _move_into(readers, spread.rescaled(shift, 1).reach, _QUIETEST_COLUMN)
            norm.replace_input_with(1, stored(graph, gain / factors))
            norm.replace_input_with(2, stored(graph, (offset - shift) / factors))
            spreads[value] = spread.rescaled(shift, factors)
            return
    factors = _move_into(readers, spread.reach, _QUIETEST_COLUMN)
    scaled = add(graph, "Mul", value, 1 / factors)
    spreads[scaled] = spread.rescaled(0, factors)
    for reader in readers:
        reader.input = scaled


def _are_all_readers(readers: list[Layer], value: ir.Value) -> bool:
    return 0 < len(readers) == len(value.consumers()) and not value.is_graph_output()


def _move_into(readers: list[Layer], reach: Floats, quietest: float) -> Floats:
    """Multiply the readers' weights by the factors that split the unevenness equally between them and their input."""
    weights = np.concatenate([reader.weight.reshape(len(reader.weight), len(reach), -1) for reader in readers])
    weights = weights / (np.abs(weights).max(axis=(1, 2), keepdims=True) + 1e-20)  # each output has its own scale
    sizes = np.sqrt(np.square(weights).mean(axis=(0, 2)))
    factors = np.sqrt(_at_least(reach, quietest) / _at_least(sizes, _LIGHTEST_WEIGHTS))
    for reader in readers:
        reader.weight = reader.weight * (factors[:, None, None] if reader.is_convolution else factors)
    return factors


def _at_least(values: Floats, share_of_largest: float) -> Floats:
    return np.maximum(values, max(share_of_largest * values.max(), 1e-12))
