"""onnxruntime sessions that run where they were asked to, send nothing, and read no file but the model."""

import io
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
        self.gpu_fault: str | None = None
        """Why an NVIDIA GPU that is there is not used, and what to install."""
        session = None
        if kind in ("auto", "cuda") and (driver := _cuda_driver()):
            try:
                session = _start_on_gpu(model, self._gpu, threads, driver)
            except Exception as error:  # its errors share no base class. Those of the model come again on the CPU
                self.gpu_fault = str(error).strip().split("\n")[0]
        self._session = session or _start(model, [_CPU], threads)
        self._names = [output.name for output in self._session.get_outputs()]
        self.provider: str = self._session.get_providers()[0]
        if kind == "cuda" and not self.on_gpu:
            fault = self.gpu_fault or "there is no NVIDIA GPU with a driver. Use --device cpu."
            raise InputError(f"onnxruntime cannot use CUDA on this machine: {fault}")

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


def _start_on_gpu(model: bytes | Path, gpu: int, threads: int, driver: int) -> Any:
    """A session that has been seen to run on CUDA. `driver` is the newest CUDA that the driver can run."""
    build = "==1.23.2" if driver < 13 else ""  # one for CUDA 12
    # The two builds share their files. With one removed, pip would take what is left of the other as installed.
    install = f'pip uninstall onnxruntime onnxruntime-gpu, then pip install "onnxruntime-gpu[cuda,cudnn]{build}"'
    if _CUDA not in onnxruntime.get_available_providers():
        raise RunError(f"this onnxruntime was built without CUDA. Run {install}")
    if driver < (needed := int((onnxruntime.cuda_version or "0").split(".")[0])):
        raise RunError(
            f"its driver cannot run CUDA {needed}, which this onnxruntime needs. Update it, or run {install}"
        )
    with redirect_stdout(io.StringIO()):  # a line for each library that is missing
        onnxruntime.preload_dlls()
    # TF32 would make the answers differ from the fp32 ones that export checked.
    # An exhaustive search for convolution kernels would be repeated for every length of batch.
    settings = {"device_id": gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    session = _start(model, [(_CUDA, settings), _CPU], threads, int8_kernels=False)
    if session.get_providers()[0] != _CUDA:
        raise RunError(f"CUDA's libraries did not load. Run {install}")
    # That the build has no kernels for this GPU shows only when one is launched.
    session.run(None, {INPUT: np.zeros((1, *session.get_inputs()[0].shape[1:]), np.uint8)})
    return session


def _cuda_driver() -> int:
    """The newest major version of CUDA that the driver runs, or 0 with no GPU.

    The GPU build lists CUDA on every machine, and complains at length when it then finds no driver.
    """
    import ctypes

    try:
        driver, version = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_int()
    except OSError:
        return 0
    return 0 if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)) else version.value // 1000
