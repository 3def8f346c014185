"""The rule that makes a square of an image. It is stored with a model, so that serving repeats training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from PIL import Image

from uda.errors import InputError
from uda.images.depth import DepthRule, Scale

MAX_SIZE = 4096
_FILTERS = {resampling.name.lower(): resampling for resampling in Image.Resampling}
_MAX_ASPECT = 32
# Reduced decoding rounds each side up to a whole pixel, which would visibly shift a smaller picture.
_SMALLEST_DRAFT = 128


@dataclass(frozen=True)
class Resize:
    """`stretch` scales both sides to `size`. `crop` scales the shorter to `size / crop_fraction` and keeps the centre.

    `draft` decodes a large JPEG at a half, a quarter or an eighth of its size, when that leaves enough pixels.
    `depth` brings deep images to 8 bits. It is left out of the `repr`, which keys the features of 8-bit images too.
    """

    size: int
    rule: Literal["stretch", "crop"] = "stretch"
    crop_fraction: float = 1.0
    interpolation: str = "bicubic"
    draft: bool = True
    depth: DepthRule = field(default="auto", repr=False)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Resize":
        """The inverse of `asdict`. Release 0.1.0 stored no `depth`, and its models keep the rule that it had."""
        depth = dict(stored).get("depth", "bits")
        return cls(**{**stored, "depth": Scale(**depth) if isinstance(depth, Mapping) else depth})

    def __post_init__(self) -> None:
        if type(self.size) is not int or not 1 <= self.size <= MAX_SIZE:
            raise InputError(f"The image size must be a whole number from 1 to {MAX_SIZE}, not {self.size!r}.")
        if self.rule not in ("stretch", "crop"):
            raise InputError(f"The resize rule must be 'stretch' or 'crop', not {self.rule!r}.")
        if type(self.crop_fraction) not in (int, float) or not 0.25 <= self.crop_fraction <= 1:
            raise InputError(f"The crop fraction must be from 0.25 to 1, not {self.crop_fraction!r}.")
        if not isinstance(self.interpolation, str) or self.interpolation not in _FILTERS:
            raise InputError(f"The interpolation must be one of {', '.join(_FILTERS)}, not {self.interpolation!r}.")
        if type(self.draft) is not bool:
            raise InputError(f"The resize setting 'draft' must be true or false, not {self.draft!r}.")
        if not isinstance(self.depth, Scale) and self.depth not in ("auto", "bits"):
            raise InputError(f"The rule for deep images must be 'auto', 'bits' or a scale, not {self.depth!r}.")

    @property
    def level_matters(self) -> bool:
        return isinstance(self.depth, Scale) and self.depth.tells_classes

    @property
    def shorter_side(self) -> int:
        """The shorter side after scaling and before cropping."""
        return self.size if self.rule == "stretch" else math.floor(self.size / self.crop_fraction)

    @property
    def draft_side(self) -> int:
        """The fewest pixels a side that reduced JPEG decoding may leave."""
        return max(self.shorter_side, _SMALLEST_DRAFT)

    def apply(self, image: Image.Image) -> Image.Image:
        square, resampling = (self.size, self.size), _FILTERS[self.interpolation]
        if self.rule == "stretch":
            return image.resize(square, resampling)
        # Rounded as torchvision's Resize and CenterCrop round, so that a user's own weights see the pixels they know.
        width, height = (int(self.shorter_side * side / min(image.size)) for side in image.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        right, bottom = left + self.size, top + self.size
        if max(width, height) <= _MAX_ASPECT * self.shorter_side:
            return image.resize((width, height), resampling).crop((left, top, right, bottom))
        # Enlarging the whole of a thin strip could take gigabytes, so only the part that is kept is scaled.
        across, down = image.width, image.height
        box = (left * across / width, top * down / height, right * across / width, bottom * down / height)
        return image.resize(square, resampling, box)
