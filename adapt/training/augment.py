"""Random augmentation of whole batches, on their own device.

Every function takes and returns (batch, 3, height, width) floats from 0 to 1.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def _uniform(images: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return images.new_empty(len(images), channels, 1, 1).uniform_(low, high)


def _warp(images: Tensor, matrices: Tensor) -> Tensor:
    """What comes into view takes the median colour of the frame: repeating the edge would smear whatever touches it."""
    frame = torch.cat([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], dim=2)
    fill = frame.median(dim=2).values[..., None, None]
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images - fill, grid, align_corners=False) + fill


def framing(images: Tensor) -> Tensor:
    """Vary framing, pose and sharpness. Nothing is mirrored, because that can be what tells two classes apart."""
    count = len(images)
    zoom = _uniform(images, -0.35, 0.35).exp().view(count, 1, 1)
    angle = _uniform(images, -math.radians(12), math.radians(12)).view(count)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(count, 2, 2)
    skew = _uniform(images, -0.12, 0.12, channels=4).view(count, 2, 2)
    move = _uniform(images, -0.15, 0.15, channels=2).view(count, 2, 1)
    images = _warp(images, torch.cat([zoom * (turn + skew), move], dim=2))

    kernel = images.new_full((3, 1, 3, 3), 1 / 9)
    blurred = functional.conv2d(functional.pad(images, (1, 1, 1, 1), mode="replicate"), kernel, groups=3)
    return torch.lerp(images, blurred, _uniform(images, -0.7, 1.0))


def jitter(images: Tensor) -> Tensor:
    """Vary all that cameras and renderers disagree on: `framing`, exposure and colour cast. Hues stay put."""
    images = framing(images)
    images = torch.lerp(images, images.mean(dim=1, keepdim=True), _uniform(images, -0.3, 0.6))
    images = images.clamp(1e-4, 1) ** _uniform(images, -0.6, 0.6).exp()
    return (images * _uniform(images, -0.3, 0.3).exp() * _uniform(images, 0.9, 1.1, channels=3)).clamp(0, 1)


AUGMENTATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda images: images,
    "framing": lambda images: framing(images).clamp(0, 1),
    "jitter": jitter,
}
