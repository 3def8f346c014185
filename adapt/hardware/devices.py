"""Choosing the device that torch trains on, getting data to it, and keeping its state apart from the caller's."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import nn

from uda.adapt.hardware.launcher import local_rank, world_size
from uda.errors import InputError
from uda.progress import SILENT, Reporter

_REINSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/"
_OLDER, _NEWER = f"{_REINSTALL}cu126", f"{_REINSTALL}cu130"


def pick_device(name: str, reporter: Reporter = SILENT) -> torch.device:
    """`auto` is CUDA where it works, then Apple's MPS, then the CPU. Asking for one that does not work is an error."""
    if name == "cpu":  # whatever is wrong with the GPU, this must work
        return torch.device("cpu")
    with warnings.catch_warnings(action="ignore"):  # torch takes a paragraph to say what `_fault` does
        present = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
        if torch.cuda.is_available():
            present[:0] = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        chosen = present[0] if name == "auto" else name
        if chosen == "cuda" and chosen in present and world_size() > 1:  # or all would start, and fill, the first
            chosen = f"cuda:{local_rank() % torch.cuda.device_count()}"
        fault = _fault(chosen if chosen in present else None) if name == "auto" or name.startswith("cuda") else None
    if fault and name != "auto":
        raise InputError(f"The device '{name}' cannot be used: {fault}")
    if fault:
        reporter.note(f"Running on the CPU, since the GPU cannot be used: {fault}")
        return torch.device("cpu")
    if chosen not in present:
        raise InputError(f"There is no device '{name}' on this machine. Choose from auto, {', '.join(present)}.")
    return torch.device(chosen)


def _fault(name: str | None) -> str | None:
    """Why torch cannot compute on an NVIDIA GPU that is there, and what to install."""
    if not torch.cuda.is_available():
        if not torch.backends.cuda.is_built():  # as pip's torch for Windows is
            return f"this torch was built without CUDA. Run: {_NEWER}" if shutil.which("nvidia-smi") else None
        if not torch.cuda.device_count():  # this asks the driver itself, which answers however old it is
            return None
        return f"its driver cannot run CUDA {torch.version.cuda}, which this torch needs. Update it, or run: {_OLDER}"
    if not name or not name.startswith("cuda"):
        return None
    try:
        major, minor = torch.cuda.get_device_capability(name)
        built = [int(arch[3:].rstrip("af")) for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
        if 10 * major + minor < min(built, default=0):
            return f"it is sm_{major}{minor}, and this torch has no kernels below sm_{min(built)}. Run: {_OLDER}"
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().split("\n")[0].rstrip(".")
        return f"{cause}. " + (f"Run: {_NEWER}" if "no kernel image" in cause else "See what nvidia-smi says of it.")
    return None


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values` on `device`. A copy from ordinary memory would wait for all that the GPU has queued."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def own_generators(device: torch.device) -> AbstractContextManager[None]:
    """Afterwards the random generators of the CPU and of `device` are as they were. No other GPU is started."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


@contextmanager
def training_on(device: torch.device, model: nn.Module) -> Iterator[None]:
    """What the device's kernels need for the length of a training loop."""
    cudnn = torch.backends.cudnn
    with ExitStack() as undo:
        if device.type == "cuda" and not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled()):
            # Every step has the same shapes, so timing the kernels once pays. `cudnn.flags` would reset the others.
            undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = True
        for layer in model.modules() if device.type == "mps" else ():
            # Its gradient is wrong there for any other layout (pytorch/pytorch#175189), and a network may permute.
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                undo.enter_context(layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous()))
        yield
