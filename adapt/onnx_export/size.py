"""Whether a network fits an ONNX file. Asking does not import onnx."""

from torch import nn

# An ONNX file is one protobuf message, which holds 2 GiB. The rest is for the graph and the source's statistics.
MOST_WEIGHT_BYTES = 2**31 - 2**26


def too_large(module: nn.Module) -> str | None:
    """Why the module cannot be one ONNX file, if its size is against it."""
    size = sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
    if size <= MOST_WEIGHT_BYTES:
        return None
    return (
        f"This network cannot be exported: its weights take {size / 2**30:.2f} GiB, and an ONNX file holds 2 GiB "
        "in all. Use a smaller --backbone, or let `uda distil` teach one."
    )
