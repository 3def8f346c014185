"""Choosing a device on machines whose GPU does not work."""

import warnings

import pytest
import torch

from uda.adapt import train
from uda.adapt.hardware.devices import pick_device, training_on
from uda.errors import InputError
from uda.progress import Reporter

QUICK = {"backbone": "small-cnn", "steps": 2, "batch_size": 4}


class Notes(Reporter, list):
    def note(self, text):
        self.append(text)


def failing(message):
    def fail(*arguments, **options):
        raise RuntimeError(message)

    return fail


def old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
    return False


COUNTED = {"torch.cuda.device_count": lambda: 1, "torch.backends.cuda.is_built": lambda: True}
STARTED = COUNTED | {"torch.cuda.is_available": lambda: True, "torch.cuda.get_arch_list": lambda: ["sm_75", "sm_90a"]}
MACHINES = {
    "driver cannot run CUDA.*whl/cu126": COUNTED | {"torch.cuda.is_available": old_driver},
    "sm_61.*below sm_75.*whl/cu126": STARTED | {"torch.cuda.get_device_capability": lambda device: (6, 1)},
    "no kernel image.*whl/cu130": STARTED
    | {
        "torch.cuda.get_device_capability": lambda device: (12, 0),
        "torch.ones": failing("CUDA error: no kernel image is available\nCompile with more"),
    },
    "is busy. See what nvidia-smi": STARTED | {"torch.cuda.get_device_capability": failing("The device is busy")},
    "built without CUDA.*whl/cu130": {
        "torch.cuda.is_available": bool,
        "torch.backends.cuda.is_built": bool,
        "shutil.which": lambda name: rf"C:\Windows\System32\{name}.exe",
    },
}


@pytest.mark.parametrize("cause", MACHINES)
def test_a_gpu_that_cannot_be_used_means_the_cpu_and_one_line_or_an_error(cause, monkeypatch, recwarn):
    for name, answer in MACHINES[cause].items():
        monkeypatch.setattr(name, answer)
    notes = Notes()
    assert pick_device("cpu", notes) == pick_device("auto", notes) == torch.device("cpu")
    with pytest.raises(InputError, match=cause) as error:
        pick_device("cuda")
    [line] = notes
    assert "\n" not in line and line.endswith(str(error.value).partition(": ")[2])
    assert not recwarn.list


def test_a_machine_with_no_gpu_says_nothing(monkeypatch):
    for name in ("cuda.is_available", "cuda.device_count", "backends.mps.is_available"):
        monkeypatch.setattr(f"torch.{name}", int)
    assert (pick_device("auto", notes := Notes()).type, notes) == ("cpu", [])
    with pytest.raises(InputError, match="no device 'cuda'"):
        pick_device("cuda")


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_run_never_starts_a_gpu_whose_driver_is_too_old(device, patterns, monkeypatch):
    for name, answer in COUNTED.items():
        monkeypatch.setattr(name, answer)
    monkeypatch.setattr("torch.cuda.is_available", bool)
    monkeypatch.setattr("torch.cuda._lazy_init", failing("The NVIDIA driver on your system is too old"))
    assert train(patterns.source, device=device, reporter=(notes := Notes()), **QUICK).run.is_dir()
    assert sum("GPU cannot be used" in line for line in notes) == (device == "auto")


@pytest.mark.parametrize("deterministic", [False, True])
def test_training_keeps_the_users_cudnn_flags(deterministic, monkeypatch):
    cudnn = torch.backends.cudnn
    for name, value in {"enabled": False, "deterministic": deterministic, "benchmark": False}.items():
        monkeypatch.setattr(cudnn, name, value)
    with training_on(torch.device("cuda"), torch.nn.Identity()):
        assert (cudnn.enabled, cudnn.deterministic, cudnn.benchmark) == (False, deterministic, not deterministic)
    assert not cudnn.benchmark


def test_a_launched_process_starts_only_its_own_gpu(monkeypatch):
    started = []
    machine = STARTED | {
        "torch.cuda.device_count": lambda: 4,
        "torch.cuda.get_device_capability": lambda device: (9, 0),
        "torch.ones": lambda size, device: started.append(device) or torch.zeros(size),
    }
    for name, answer in machine.items():
        monkeypatch.setattr(name, answer)
    for name, value in {"RANK": 6, "LOCAL_RANK": 2, "WORLD_SIZE": 8, "MASTER_ADDR": "", "MASTER_PORT": ""}.items():
        monkeypatch.setenv(name, str(value))
    assert (pick_device("auto"), started) == (torch.device("cuda:2"), ["cuda:2"])
