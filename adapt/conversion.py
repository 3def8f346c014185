"""Turning a torch module that takes decoded images into an ONNX graph."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from torch import nn

from ..images import RunError
from ..infer.session import INPUT

OPSET = 20


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser log advice that is meant for whoever calls them, not for our users."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    placeholder = logging.NullHandler()  # or their `logging.warning` would configure the user's root logger
    logging.root.addHandler(placeholder)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(placeholder)
        logging.disable(level)


def to_onnx(module: nn.Module, image_size: int, outputs: Sequence[str], *, any_batch: bool) -> onnx.ModelProto:
    """A self-contained graph that takes (batch, size, size, 3) bytes. Without `any_batch` it takes one image."""
    example = torch.zeros(2 if any_batch else 1, image_size, image_size, 3, dtype=torch.uint8)
    try:
        with _quiet():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[INPUT],
                output_names=list(outputs),
                dynamic_shapes=({0: "batch"},) if any_batch else None,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().split("\n")[0]
        raise RunError(f"torch cannot convert this network to ONNX: {cause}. Try another --backbone.") from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _forget_origins(model.graph)
    return model


def _forget_origins(graph: onnx.GraphProto) -> None:
    """The exporter notes where each node came from, with this machine's paths."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _forget_origins(attribute.g)


def with_int8_matrices(model: onnx.ModelProto, *, reduce_range: bool) -> bytes:
    """Multiply by the weight matrices in int8, with the activations' scale taken from each input."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model.graph.ClearField("value_info")  # the quantiser infers shapes itself, and rejects any that differ
    with tempfile.TemporaryDirectory() as folder, _quiet():
        path = Path(folder, "int8.onnx")
        quantize_dynamic(
            model, path, ["MatMul"], per_channel=True, reduce_range=reduce_range, weight_type=QuantType.QInt8
        )
        return path.read_bytes()
