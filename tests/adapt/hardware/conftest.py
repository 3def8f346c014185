"""A pretend GPU. Tensors stay on the CPU, each storage remembers where it was sent, and what a GPU refuses raises."""

import importlib
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
TAKE_ANY = {"__set__", "copy_", "_has_compatible_shallow_copy_type", "_parse_to", "device", "untyped_storage"}
RANDOM = ("rand", "dropout", "uniform_", "normal_", "bernoulli", "multinomial")


class WrongDevice(BaseException):
    """No `except Exception` in the code under test can hide it."""


def place(tensor):
    return getattr(tensor.untyped_storage(), "pretended", CPU)


def tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class PretendGpu(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device, self.generator = torch.device(kind, 0), torch.Generator()
        self.results = Counter()
        """How often each function gave each type on the GPU."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = getattr(function, "__name__", ""), dict(keywords or {})
        if name in TAKE_ANY:
            return function(*arguments, **keywords)
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cpu", "is_cuda", "is_mps"):
            return place(arguments[0]) if asked == "device" else place(arguments[0]).type == asked[3:]
        if name == "pin_memory":
            return arguments[0].clone()
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *arguments, **keywords)
        if name in ("numpy", "__array__") and place(arguments[0]) != CPU:
            raise WrongDevice(f"A tensor on {self.device} cannot become a NumPy array.")
        if keywords.get("device") is not None:
            where, keywords["device"] = self._named(keywords["device"]), CPU
            arguments = [one.clone() if isinstance(one, torch.Tensor) else one for one in arguments]
        else:
            where = self._shared_by(name, arguments, keywords)
        if where == CPU:
            return function(*arguments, **keywords)
        if keywords.get("generator"):
            raise WrongDevice(f"{name} on {where} was given the CPU's generator.")
        if (
            name == "batch_norm"
            and where.type == "mps"
            and torch.is_grad_enabled()
            and not arguments[0].is_contiguous()
        ):
            raise WrongDevice("On MPS, batch norm's gradient is wrong for an input that is not contiguous.")
        with self._own_generator() if name.startswith(RANDOM) else ExitStack():
            return self._tagged(name, function(*arguments, **keywords))

    def _named(self, device):
        return CPU if torch.device(device).type == "cpu" else self.device

    def _moved(self, name, tensor, *arguments, copy=False, **keywords):
        if name != "to":
            device, dtype, layout = name, None, None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **keywords)
            device = place(arguments[0]) if tensors(arguments) else device or place(tensor)
        where, layout = self._named(device), layout or torch.preserve_format
        moved = tensor.to(dtype or tensor.dtype, copy=copy or where != place(tensor), memory_format=layout)
        return moved if where == CPU else self._tagged(name, moved)

    def _shared_by(self, name, arguments, keywords):
        if name == "__deepcopy__" or name.startswith("new_"):
            return place(arguments[0])
        if name in ("__getitem__", "__setitem__") and place(arguments[0]) != CPU:
            arguments = arguments[0], arguments[2:] if tensors(arguments[1]) else ()  # the index may be anywhere
        given = tensors(arguments if name.startswith("_fused_") else (arguments, keywords))
        places = {place(one) for one in given if one.ndim or place(one) != CPU}  # a scalar on the CPU goes with any
        if len(places) > 1:
            raise WrongDevice(f"{name} was given tensors on both {self.device} and the CPU.")
        return places.pop() if places else CPU

    def _tagged(self, name, result):
        for tensor in tensors(result):
            if tensor.dtype == torch.float64 and self.device.type == "mps":
                raise WrongDevice(f"{name} gave float64, which MPS does not have.")
            tensor.untyped_storage().pretended = self.device
            self.results[name, tensor.dtype] += 1
        return result

    @contextmanager
    def _own_generator(self):
        with torch.random.fork_rng([], device_type="cpu"):
            torch.set_rng_state(self.generator.get_state())
            yield
            self.generator.set_state(torch.get_rng_state())


@contextmanager
def pretending(kind, capability=(8, 0)):
    """A machine with one GPU: `mps`, or `cuda` of that compute capability."""
    importlib.import_module("torch._dynamo")  # which notes the real functions
    gpu, autocast, export = PretendGpu(kind), torch.autocast, torch.onnx.export

    def export_as_it_is(module, example, **options):
        if any(tensor.device != CPU for tensor in (*module.parameters(), *module.buffers(), *example)):
            raise WrongDevice("The module to export is on the GPU.")
        with (
            torch.overrides._pop_mode_temporarily(),
            mock.patch("torch.cuda.is_available", bool),
            mock.patch("torch.autocast", autocast),
        ):
            return export(module, example, **options)

    answers = {
        "torch.cuda.is_available": lambda: kind == "cuda",
        "torch.backends.mps.is_available": lambda: kind == "mps",
        "torch.cuda.device_count": lambda: int(kind == "cuda"),
        "torch.cuda.get_device_capability": lambda device: capability,
        "torch.cuda.get_arch_list": lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"],
        "torch.cuda.mem_get_info": lambda device: (2**33, 2**33),
        "torch.cuda.is_current_stream_capturing": bool,  # an optimiser asks this or, in later releases, the next
        "torch.accelerator.current_stream": lambda: mock.Mock(is_capturing=bool),
        "torch.cuda.synchronize": lambda device=None: None,
        f"torch.{kind}.get_rng_state": lambda device=None: gpu.generator.get_state(),
        f"torch.{kind}.set_rng_state": lambda state, device=None: gpu.generator.set_state(state),
        f"torch.{kind}.manual_seed{'_all' * (kind == 'cuda')}": gpu.generator.manual_seed,
        "torch.autocast": lambda device_type, *rest, **options: autocast("cpu", *rest, **options),
        "torch.onnx.export": export_as_it_is,
    }
    with ExitStack() as undo:
        for name, answer in answers.items():
            undo.enter_context(mock.patch(name, answer))
        yield undo.enter_context(gpu)


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Has a cache of its own, so that the frozen pass runs."""
    monkeypatch.setenv("UDA_CACHE", str(tmp_path / "cache"))
    return pretending


@pytest.fixture
def wrong_device():
    return WrongDevice
