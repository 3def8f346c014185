"""Choosing the device that torch trains on, and getting data to it."""

import torch

from uda.errors import InputError


def pick_device(name: str) -> torch.device:
    """`auto` is CUDA where there is one, then Apple's MPS, then the CPU. Asking for one that is missing is an error."""
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if torch.cuda.is_available():
        present[:0] = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name != "auto" and name not in present:
        raise InputError(f"There is no device '{name}' on this machine. Choose from auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def send(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values` on `device`. A copy from ordinary memory would wait for all that the GPU has queued."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
