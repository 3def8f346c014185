"""The description of a network that a run stores. Reading it takes no torch."""

from dataclasses import dataclass
from typing import Literal

from uda.images import Resize

Depth = Literal["head", "all"] | int
"""How much of the backbone trains: none of it, all of it, or that many of its last blocks."""
MODULES = "modules"
"""The backbone's name in a run that was made from the user's own torch modules."""


@dataclass(frozen=True)
class Architecture:
    """All that is needed, beside the number of classes, to rebuild a network for its saved weights."""

    backbone: str
    head: str
    resize: Resize
    tune: Depth
    crop_fraction: float = 1.0
    """The backbone sees a window of this share of the resized image's side."""
    plain_head: bool = False
    """A user's own model has one linear layer where its library has a head of several."""
    added_classes: int = 0
    """How many of the last classes were added to a classifier that had been trained without them."""
    calibrated: bool = False
    """Whether the head has a model of its confidence. If not, that is its largest probability."""
