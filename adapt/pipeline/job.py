"""What the user asked for, checked before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uda.adapt.config.own_model import OwnModel
from uda.adapt.config.recipes import find_recipe
from uda.adapt.config.settings import Recipe
from uda.adapt.storage.record import Inputs
from uda.images import ImageSet, ReadOptions

if TYPE_CHECKING:
    from uda.adapt.methods import MethodFactory

FLAGS = ("backbone", "tune", "image_size", "steps", "batch_size", "epsilon", "seed")
"""The settings that `adapt` and `train` both take as keywords and flags."""


@dataclass(frozen=True)
class Job:
    source: ImageSet | None
    target: ImageSet | None
    options: ReadOptions
    recipe_name: str
    settings: Mapping[str, Any]
    """What the user set. It overrides the recipe, and whatever else the engine would choose."""
    backbone_weights: Path | None = None
    own_method: "MethodFactory | None" = None
    model: Path | OwnModel | None = None
    """A run or a classifier to start from. Without one there is always a source."""
    labels: ImageSet | None = None
    new_classes: tuple[str, ...] = ()
    class_mix: str | dict[str, float] | None = None
    unknown: bool = False
    in_memory: tuple[str, ...] = ()
    """The arguments that were Python objects, such as a dataset, which no path names."""

    @property
    def recipe(self) -> Recipe:
        return find_recipe(self.recipe_name).updated(self.settings)

    def describe(self) -> Inputs:
        model = self.model
        return Inputs(
            source=self.source.locations if self.source else [],
            target=self.target.locations if self.target else [],
            options=self.options,
            recipe=self.recipe_name,
            settings=dict(self.settings),
            model=model.describe() if isinstance(model, OwnModel) else str(model.resolve()) if model else None,
            backbone_weights=str(self.backbone_weights.resolve()) if self.backbone_weights else None,
            labels=self.labels.locations if self.labels else [],
            new_classes=self.new_classes,
            class_mix=self.class_mix,
            unknown=self.unknown,
            in_memory=self.in_memory,
        )
