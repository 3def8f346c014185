"""onnxruntime sessions that run where they were asked to, send nothing, and read no file but the model."""

import os
import sys
import tempfile
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..images import InputError, RunError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, on import

import onnxruntime

INPUT = "images"
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Session:
    """A loaded graph. On the CPU it uses one thread, so run it from one thread per core."""

    def __init__(self, model: bytes, device: str = "auto") -> None:
        kind, _, index = device.partition(":")
        if kind not in ("auto", "cpu", "cuda", "mps") or not (index or "0").isdecimal():
            raise InputError(f"Unknown device '{device}'. Choose from auto, cpu, cuda, cuda:N and mps.")
        if kind == "mps" and sys.platform != "darwin":  # on a Mac it means the CPU, since onnxruntime has no MPS
            raise InputError("There is no device 'mps' on this machine. Choose from auto, cpu and cuda.")
        providers: list[Any] = [_CPU]
        if kind in ("auto", "cuda") and _CUDA in onnxruntime.get_available_providers() and _has_cuda_driver():
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
            # TF32 would make the answers differ from the fp32 ones that export checked.
            providers.insert(0, (_CUDA, {"device_id": int(index or 0), "use_tf32": 0}))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # failures are raised, and need not be printed as well
        with tempfile.TemporaryDirectory() as empty:
            # A graph may point at other files for its weights. They are looked for here, and so never found.
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", empty)
            try:
                self._session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
            except Exception as error:  # its errors share no base class
                if providers == [_CPU]:
                    raise
                # If the CPU can load the model, the fault is the GPU's.
                self._session = onnxruntime.InferenceSession(model, options, [_CPU], enable_fallback=False)
                if kind == "cuda":
                    raise RunError(f"onnxruntime could not start on the GPU: {error}") from error
        self.provider: str = self._session.get_providers()[0]
        if kind == "cuda" and not self.on_gpu:
            raise InputError("onnxruntime cannot use CUDA on this machine. Check the driver, or use --device cpu.")

    @property
    def on_gpu(self) -> bool:
        return self.provider == _CUDA

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def __call__(self, images: NDArray[np.uint8]) -> list[NDArray[Any]]:
        outputs: list[NDArray[Any]] = self._session.run(None, {INPUT: images})
        return outputs


def _has_cuda_driver() -> bool:
    """The GPU build lists CUDA on every machine, and complains at length when it then finds no driver."""
    import ctypes

    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
