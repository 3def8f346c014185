"""Measuring the range of the values that flow through an ONNX graph."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uda.infer.session import INPUT

Images = Sequence[NDArray[np.uint8]]


def calibrate(content: bytes, kinds: Collection[str], images: Images) -> Any:
    """onnxruntime's `TensorsData`: the least and greatest value of each tensor that a node of these `kinds` touches."""
    from onnxruntime.quantization import create_calibrator

    feeds = ({INPUT: image[None]} for image in images)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(content)
        calibrator = create_calibrator(path, list(kinds), str(Path(folder, "measuring.onnx")))
        calibrator.collect_data(SimpleNamespace(get_next=lambda: next(feeds, None)))
        return calibrator.compute_data()
