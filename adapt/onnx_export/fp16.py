"""An ONNX backbone in half precision, by onnxruntime, wherever its values fit."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import numpy_helper

from uda.adapt.onnx_export.calibration import Images, calibrate
from uda.adapt.onnx_export.conversion import quiet
from uda.adapt.onnx_export.layers import backbone_nodes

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

    def __init__(self, content: bytes, images: Images) -> None:
        self._content, graph = content, onnx.load_from_string(content).graph
        ranges = calibrate(content, _KINDS, images)
        large = {name for name, seen in ranges.items() if not np.abs(seen.range_value).max() <= _LARGEST_VALUE}
        for weight in graph.initializer:
            if np.abs(numpy_helper.to_array(weight)).max(initial=0) > _LARGEST_WEIGHT:
                large.add(weight.name)
        floats = [node for node in backbone_nodes(graph) if node.op_type in _KINDS and node.output[0] in ranges]
        self.parts = [node.name for node in floats if large.isdisjoint([*node.input, *node.output])]

    def __call__(self, parts: Collection[str]) -> bytes:
        """The graph with just these nodes in fp16."""
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        exact = onnx.load_from_string(self._content)
        others = [node.name for node in exact.graph.node if node.name not in parts]
        with quiet():
            half = OnnxModel(convert_float_to_float16(exact, keep_io_types=True, node_block_list=others))
            half.remove_cascaded_cast_nodes()  # or values would pass through fp16 between two fp32 nodes
            half.topological_sort()
        half.model.graph.ClearField("value_info")  # it leaves some of the types out of date
        return bytes(half.model.SerializeToString())
