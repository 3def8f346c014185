"""The students that are tried, in order."""

from dataclasses import replace

from uda.adapt.config.recipes import DEFAULT
from uda.adapt.config.settings import Recipe
from uda.models.backbones import DEFAULT_BACKBONE, DEFAULT_IMAGE_SIZE, check_backbone, default_image_size
from uda.models.small import SMALL_NETWORKS

_FROZEN = replace(
    DEFAULT, method="distil", tune="head", batch_size=128, learning_rate=3e-3, augment="framing", ramp_end=0.0
)
_FROM_SCRATCH = replace(_FROZEN, tune="all", steps=400, batch_size=32, learning_rate=4e-3, schedule="trapezoid")
_SMALL_SIDE = 128
LADDER = [
    replace(_FROZEN, backbone="mobilenetv4_conv_small.e2400_r224_in1k", image_size=224),
    replace(_FROZEN, backbone=DEFAULT_BACKBONE, image_size=112),
    replace(_FROZEN, backbone=DEFAULT_BACKBONE, image_size=DEFAULT_IMAGE_SIZE),  # for a teacher that is larger still
]
"""Fastest first."""


def ladder(backbone: str | None, image_size: int | None) -> list[Recipe]:
    """The rungs of that `backbone` alone, or at that `image_size` alone, where the user named one."""
    rungs = [rung for rung in LADDER if backbone in (None, rung.backbone)]
    if backbone in SMALL_NETWORKS:
        rungs = [replace(_FROM_SCRATCH, backbone=backbone, image_size=default_image_size(backbone))]
    elif backbone:
        check_backbone(backbone)
        sizes = [rung.image_size for rung in rungs] or [_SMALL_SIDE]
        rungs = [replace(_FROZEN, backbone=backbone, image_size=size) for size in (*sizes, DEFAULT_IMAGE_SIZE)]
    if image_size is not None:
        rungs = [replace(rung, image_size=image_size) for rung in rungs]
    return list(dict.fromkeys(rungs))
