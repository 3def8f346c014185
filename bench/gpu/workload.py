"""Generated photos and untrained networks, in the current folder."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from uda.adapt import adapt, export
from uda.errors import InputError
from uda.images import Resize
from uda.infer import Predictor
from uda.models.architecture import Architecture
from uda.models.backbones import DEFAULT_BACKBONE, timm_model
from uda.models.network import Network

CLASSES = 4


@dataclass(frozen=True)
class Size:
    frozen_backbone: str
    tuned_backbone: str
    image_size: int
    batch_size: int
    photo: tuple[int, int]
    domain_images: int
    most_images: int
    seconds: float
    """How long each plain loop runs. uda then does the same work, so a slow GPU takes no longer than a fast one."""


FULL = Size(DEFAULT_BACKBONE, "resnet50.tv_in1k", 224, 36, (500, 375), 2000, 30_000, 40)
TINY = Size("test_vit", "test_resnet", 32, 4, (48, 36), 16, 32, 0)


class Workload:
    def __init__(self, size: Size, device: torch.device) -> None:
        self.size, self.device, random = size, device, np.random.default_rng(0)
        self._photos = [_photo(number % CLASSES, size.photo, random) for number in range(64)]
        self.few = self.folder("few", min(64, size.domain_images))
        self.no_prediction = ""
        """Why there is no `predictor`, once it has been asked for."""

    def folder(self, name: str, count: int) -> Path:
        """Bytes after a JPEG's end make each file a new one to a cache, and cost nothing to generate."""
        for number in range(count):
            file = Path(name, str(number % CLASSES), f"{number:05d}.jpg")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self._photos[number % len(self._photos)] + str(file).encode())
        return Path(name)

    def frozen_network(self) -> Network:
        torch.manual_seed(0)
        return Network(
            Architecture(self.size.frozen_backbone, "batch-norm", Resize(self.size.image_size), "head"), CLASSES
        )

    @cached_property
    def predictor(self) -> Predictor | None:
        """An exported file: in fp16 on CUDA, if onnxruntime has that."""
        backbone, side, device = self.size.frozen_backbone, self.size.image_size, str(self.device)
        if self.device.type == "mps":
            self.no_prediction = "onnxruntime has no MPS."
            return None
        torch.manual_seed(0)
        safetensors.torch.save_file(timm_model(backbone, side, 0).state_dict(), "weights.safetensors")
        options = {"backbone_weights": "weights.safetensors", "image_size": side, "steps": 30, "device": device}
        run = adapt(self.few, self.few, "source-only", backbone=backbone, tune="head", **options).run
        file = export(run, precision="fp32" if device == "cpu" else "fp16").path
        try:
            return Predictor(file, device=device)
        except InputError as error:
            self.no_prediction = str(error)
            return None


def _photo(label: int, size: tuple[int, int], random: np.random.Generator) -> bytes:
    """Blotches in the class's colour, with enough grain that decoding costs about what a photo's does."""
    blotches = random.uniform(0, 110, (12, 16, 3)) + 130 * (np.arange(3) == label)
    smooth = np.asarray(Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC))
    pixels = (smooth + random.normal(0, 8, smooth.shape)).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue()
