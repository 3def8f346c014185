"""The frozen pass: each image goes through the prefix once, on the fastest path that the device has."""

import hashlib
import platform
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from uda.adapt.data.cache import Cache
from uda.adapt.hardware.devices import send
from uda.adapt.onnx_export.size import too_large
from uda.errors import RunError
from uda.images import DECODER_VERSION, Sample
from uda.infer.session import Session
from uda.infer.stream import Record, load, stream
from uda.models.network import Network
from uda.models.precision import half_type
from uda.progress import Reporter

# int8 is used only if its embedding of a test pattern is at least this close, by cosine, to the fp32 one.
_INT8_AGREEMENT = 0.97
_INT8_VERSION = 3  # part of cache keys: raise it whenever the int8 graph would give other features
_OUTPUT = "output"
_FELL_BACK = "fp32"  # marks what is cached under an int8 key, though int8 was not close enough

Embedded = Record[NDArray[Any]]


class FrozenPass:
    """Gives each image's prefix output as its record's `outputs`. With an empty prefix, that is its pixels."""

    def __init__(self, network: Network, device: torch.device, reporter: Reporter, *, exact: bool = False) -> None:
        """An `exact` pass is for a few images: it uses no int8, and stays in torch, which needs no conversion."""
        self._network, self._device, self._reporter, self._exact = network, device, reporter, exact
        self._prefix = network.prefix()
        self._resize = network.architecture.resize
        self._forward: Callable[[NDArray[np.uint8]], NDArray[Any]] | None = None
        self._lock, self._fell_back = threading.Lock(), False

    def __call__(self, samples: Iterable[Sample], *, vary_background: bool = False) -> Iterator[Embedded]:
        if not len(self._prefix):
            yield from stream(
                samples,
                lambda sample: load(sample, self._resize, vary_background=vary_background),
                lambda pixels: pixels,
                on_gpu=False,
            )
            return
        prefix = self._key
        with closing(Cache()) as cache:

            def known(key: bytes) -> NDArray[Any] | None:
                entry = safetensors.numpy.load(value) if (value := cache.get(prefix + key)) else {}
                if _FELL_BACK in entry:
                    self._fell_back = True
                return entry.get(_OUTPUT)

            def loader(sample: Sample) -> Embedded:
                return load(sample, self._resize, vary_background=vary_background, known=known)

            for record in stream(samples, loader, self.compute, on_gpu=self._device.type != "cpu"):
                if record.pixels is not None and record.outputs is not None:
                    mark = {_FELL_BACK: np.ones(1, bool)} if self._fell_back else {}
                    cache.put(prefix + record.key, safetensors.numpy.save({_OUTPUT: record.outputs} | mark))
                yield record

    @property
    def precision_used(self) -> str:
        """For the images so far."""
        return "fp32" if self._fell_back else self.precision

    @property
    def rounds(self) -> bool:
        """Whether its outputs so far have come through int8."""
        return bool(len(self._prefix)) and self.precision_used.startswith("int")

    @cached_property
    def precision(self) -> str:
        """The one to try on this device."""
        if half := half_type(self._device):
            return "bf16" if half == torch.bfloat16 else "fp16"
        if self._in_onnx and self._network.backbone.is_transformer:
            # Without VNNI, x86 sums int8 products in 16 bits, which overflow unless the weights give up a bit.
            narrow = platform.machine().lower() in ("x86_64", "amd64") and not torch.cpu._is_vnni_supported()
            return "int7" if narrow else "int8"
        return "fp32"

    @property
    def _in_onnx(self) -> bool:
        return self._device.type == "cpu" and not self._exact and not too_large(self._prefix)

    @cached_property
    def _key(self) -> bytes:
        network = self._network
        shape = (network.architecture.backbone, network.architecture.crop_fraction, network.frozen)
        settings = (DECODER_VERSION, self._resize, shape, self.precision)
        return weights_digest(self._prefix, repr(settings) + str(_INT8_VERSION) * self.precision.startswith("int"))

    def compute(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """With no cache."""
        with self._lock:  # built on the first miss, since a job whose images are all cached never needs it
            if self._forward is None:
                self._forward = self._in_onnxruntime() if self._in_onnx else self._on_device()
        with np.errstate(over="ignore"):
            output = np.ascontiguousarray(self._forward(pixels), dtype=np.float16)
        if not np.isfinite(output).all():
            raise RunError("The backbone's output is not finite in half precision. Check its weights.")
        return output

    def _in_onnxruntime(self) -> Callable[[NDArray[np.uint8]], NDArray[Any]]:
        session = Session(self._graph(), "cpu")
        return lambda pixels: session(pixels)[_OUTPUT]

    def _on_device(self) -> Callable[[NDArray[np.uint8]], NDArray[Any]]:
        if self._device.type == "cuda" and self._network.tail().channels_last:
            # Decoded images are channels-last already, and tensor cores want the kernels so too.
            for layer in self._prefix.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        return self._in_torch

    @torch.no_grad()
    def _in_torch(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        prefix, images = self._prefix.to(self._device), send(torch.from_numpy(pixels), self._device)
        with torch.autocast("cuda", half) if (half := half_type(self._device)) else nullcontext():
            output = prefix(images).float()
        if half == torch.float16 and (overflowed := ~output.flatten(1).isfinite().all(dim=1)).any():
            output[overflowed] = prefix(images[overflowed])
        return output.cpu().numpy()

    def _graph(self) -> bytes:
        keys = {False: self._key, True: self._key + _FELL_BACK.encode()}
        with closing(Cache()) as cache:
            for fell_back, key in keys.items():
                if graph := cache.get(key):
                    self._fell_back = fell_back
                    return graph
            with self._reporter.task("Preparing the backbone for this processor"):
                graph = self._convert()
            cache.put(keys[self._fell_back], graph)
        return graph

    def _convert(self) -> bytes:
        from uda.adapt.onnx_export.conversion import to_onnx
        from uda.adapt.onnx_export.int8 import with_scales_from_the_image

        exact: bytes = to_onnx(self._prefix, self._resize.size, [_OUTPUT], portable=False).SerializeToString()
        if self.precision == "fp32":
            return exact
        quantised = with_scales_from_the_image(exact, _OUTPUT, reduce_range=self.precision == "int7")
        pattern = probe_images(self._resize.size, 1)
        ours, theirs = Session(quantised, "cpu")(pattern)[_OUTPUT].ravel(), self._in_torch(pattern).ravel()
        self._fell_back = not ours @ theirs >= _INT8_AGREEMENT * np.linalg.norm(ours) * np.linalg.norm(theirs)
        return exact if self._fell_back else quantised


def weights_digest(module: torch.nn.Module, settings: str = "") -> bytes:
    digest = hashlib.sha256(settings.encode())
    for weight in module.state_dict().values():
        digest.update(weight.cpu().contiguous().numpy())
    return digest.digest()[:16]


def probe_images(size: int, count: int) -> NDArray[np.uint8]:
    """Fixed, smooth colour patterns, for checking a conversion where there are no real images."""
    coarse = torch.rand(count, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    images = torch.nn.functional.interpolate(coarse, size=size, mode="bilinear")
    return (255 * images).byte().permute(0, 2, 3, 1).contiguous().numpy()
