"""onnxruntime sessions that run where they were asked to, send nothing, and read no file but the model."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uda.errors import InputError, RunError
from uda.text import valid_unicode

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, on import

import onnxruntime

INPUT = "images"
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# Loading by path is quicker and takes half the memory. From this version it is known to read no other file either.
_SAFE_BY_PATH = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)


class Session:
    """A loaded graph. On the CPU each call uses `threads` cores: one is best, given a call for every core."""

    def __init__(self, model: bytes | Path, device: str = "auto", *, threads: int = 1) -> None:
        kind, _, index = device.partition(":")
        if kind not in ("auto", "cpu", "cuda", "mps") or not (index or "0").isdecimal():
            raise InputError(f"Unknown device '{device}'. Choose from auto, cpu, cuda, cuda:N and mps.")
        if kind == "mps" and sys.platform != "darwin":  # on a Mac it means the CPU, since onnxruntime has no MPS
            raise InputError("There is no device 'mps' on this machine. Choose from auto, cpu and cuda.")
        self._gpu = int(index or 0)
        providers: list[Any] = [_CPU]
        if kind in ("auto", "cuda") and _CUDA in onnxruntime.get_available_providers() and _has_cuda_driver():
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
            # TF32 would make the answers differ from the fp32 ones that export checked.
            # An exhaustive search for convolution kernels would be repeated for every length of batch.
            settings = {"device_id": self._gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
            providers.insert(0, (_CUDA, settings))
        try:
            self._session = _start(model, providers, threads, int8_kernels=providers == [_CPU])
        except Exception as error:  # its errors share no base class
            if providers == [_CPU]:
                raise
            self._session = _start(model, [_CPU], threads)  # if the CPU can load the model, the fault is the GPU's
            if kind == "cuda":
                raise RunError(f"onnxruntime could not start on the GPU: {error}") from error
        else:
            if providers != [_CPU] and self._session.get_providers()[0] == _CPU:  # CUDA's libraries did not load
                self._session = _start(model, [_CPU], threads)
        self._names = [output.name for output in self._session.get_outputs()]
        self.provider: str = self._session.get_providers()[0]
        if kind == "cuda" and not self.on_gpu:
            raise InputError("onnxruntime cannot use CUDA on this machine. Check the driver, or use --device cpu.")

    @property
    def on_gpu(self) -> bool:
        return self.provider == _CUDA

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def __call__(self, images: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        if self.on_gpu:
            return self.run_bound(images, "cuda")
        return dict(zip(self._names, self._session.run(None, {INPUT: images}), strict=True))

    def run_bound(self, images: NDArray[np.uint8], memory: str) -> dict[str, NDArray[Any]]:
        """Run with the input and outputs bound in a device's `memory`: the bytes go up once, and the results down."""
        binding = self._session.io_binding()  # one for each call, so that threads can share the session
        pixels = onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(images), memory, self._gpu)
        binding.bind_ortvalue_input(INPUT, pixels)
        for name in self._names:
            binding.bind_output(name, memory, self._gpu)
        binding.synchronize_inputs()
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return dict(zip(self._names, binding.copy_outputs_to_cpu(), strict=True))


def _start(model: bytes | Path, providers: list[Any], threads: int, *, int8_kernels: bool = True) -> Any:
    if isinstance(model, Path) and not (_SAFE_BY_PATH and valid_unicode(str(model)) == str(model)):
        model = model.read_bytes()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.load_model_format", "ONNX")  # whatever the file's suffix
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures are raised, and need not be printed as well
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls, decoding needs the cores
    if not int8_kernels:
        # CUDA has none. This expands an int8 file's weights once, on loading, and not again for every batch.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    # A graph may point at other files for its weights. They are looked for in what is no folder, and so never found.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    return onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)


def _has_cuda_driver() -> bool:
    """The GPU build lists CUDA on every machine, and complains at length when it then finds no driver."""
    import ctypes

    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False
