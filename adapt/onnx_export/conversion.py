"""Turning a torch module that takes decoded images into an ONNX graph."""

import gc
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import torch
from torch import nn

from uda.adapt.onnx_export.size import too_large
from uda.errors import InputError, RunError
from uda.infer.session import INPUT

OPSET = 20


@contextmanager
def quiet() -> Iterator[None]:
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


@contextmanager
def _uncollected() -> Iterator[None]:
    """Tracing makes so many objects that the collector would walk all of torch's, time and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def to_onnx(module: nn.Module, image_size: int, outputs: Sequence[str], *, portable: bool) -> onnx.ModelProto:
    """A self-contained graph that takes (batch, size, size, 3) bytes.

    A `portable` one takes any batch. The other kind takes one image, needs a recent onnxruntime, converts sooner
    and runs faster.
    """
    if refusal := too_large(module):
        raise InputError(refusal)
    opset = OPSET
    if not portable:
        from uda.adapt.onnx_export.fusing import ATTENTION_OPSET, with_fused_blocks

        module, opset = with_fused_blocks(module), ATTENTION_OPSET
    example = torch.zeros(2 if portable else 1, image_size, image_size, 3, dtype=torch.uint8)
    try:
        with quiet(), _uncollected():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[INPUT],
                output_names=list(outputs),
                dynamic_shapes=({0: "batch"},) if portable else None,
                opset_version=opset,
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
