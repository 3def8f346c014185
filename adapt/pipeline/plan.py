"""Which kind of run this is, decided once."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from uda.adapt.config.settings import Recipe
from uda.adapt.methods import MethodFactory


class Mode(Enum):
    SOURCE_ONLY = auto()
    """There is no target, or nothing to adapt with."""
    UNGUARDED = auto()
    """One model trains on the method's loss and ships, as in the papers."""
    FROZEN = auto()
    """A head adapts on a frozen backbone, beside the source or features drawn in its place."""
    TUNED = auto()
    """Layers of the backbone adapt, beside the source."""
    SOURCE_FREE = auto()
    """Layers of the backbone adapt, with nothing of the source to hold them."""


@dataclass(frozen=True)
class Plan:
    mode: Mode
    recipe: Recipe
    methods: Sequence[MethodFactory]
    given: bool
    """Whether the run starts from a trained model, which then takes the place of the source-only one."""
    specialised: bool = False
    """Whether the backbone is, or has been, trained on these classes."""

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        methods: Sequence[MethodFactory],
        *,
        given: bool = False,
        has_source: bool = True,
        hinted: bool = False,
        specialised: bool = False,
    ) -> "Plan":
        if not (methods or hinted):
            mode = Mode.SOURCE_ONLY
        elif not recipe.guard:
            mode = Mode.UNGUARDED
        elif recipe.tune == "head":
            mode = Mode.FROZEN
        else:
            mode = Mode.TUNED if has_source else Mode.SOURCE_FREE
        return cls(mode, recipe, methods, given, specialised or recipe.tune != "head")

    @property
    def trains_backbone(self) -> bool:
        return self.recipe.tune != "head"
