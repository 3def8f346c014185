"""A classifier that the user trained elsewhere, as they describe it. Checking the description takes no torch."""

import json
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from uda.errors import InputError
from uda.images import MAX_CLASSES, Resize
from uda.infer.runs.folder import Location
from uda.text import listed

if TYPE_CHECKING:
    from torch import nn

# The first two are what transformers and timm write in a config.json.
_CLASS_KEYS = (
    *("id2label", "label_names", "label2id", "idx_to_class", "class_to_idx"),
    *("class_names", "classes", "labels", "names"),
)


@dataclass(frozen=True, kw_only=True)
class _Description:
    classes: Location | Sequence[str]
    """In the order of the model's outputs, or a file that lists them."""
    image_size: int | None = None
    resize: Literal["stretch", "crop"] | None = None
    crop_fraction: float | None = None
    interpolation: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    """Each has one value, or one for each of red, green and blue, for pixels from 0 to 1."""

    def __post_init__(self) -> None:
        for name, values in (("mean", self.mean), ("std", self.std)):
            least = 1e-6 if name == "std" else -math.inf
            if values is not None and (len(values) not in (1, 3) or not all(least < v < math.inf for v in values)):
                raise InputError(f"The {name} must be one or three numbers, and a std above 0, not {list(values)}.")
        if self.resize == "stretch" and self.crop_fraction not in (None, 1):
            raise InputError("A crop fraction has no meaning when images are stretched. Use the resize rule 'crop'.")
        self.resize_rule(Resize(224))
        self.class_names()

    def class_names(self) -> list[str]:
        given = self.classes
        names = _read_classes(Path(given)) if isinstance(given, str | os.PathLike) else [str(name) for name in given]
        if not 2 <= len(names) <= MAX_CLASSES:
            raise InputError(f"A model needs from 2 to {MAX_CLASSES:,} classes, and {len(names):,} were given.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Each class needs a name of its own, but the classes repeat {listed(repeated)}.")
        return names

    def resize_rule(self, usual: Resize) -> Resize:
        """What was given, over the library's `usual` rule. Another size means that its rule was not the one used."""
        size = usual.size if self.image_size is None else self.image_size
        usual = usual if size == usual.size else Resize(size, interpolation="bilinear")
        rule = self.resize or ("crop" if self.crop_fraction is not None else usual.rule)
        fraction = usual.crop_fraction if self.crop_fraction is None else self.crop_fraction
        interpolation = self.interpolation or usual.interpolation
        # No reduced JPEG decoding: the model must see the very pixels that it saw before.
        return Resize(size, rule, fraction if rule == "crop" else 1.0, interpolation, draft=False)

    def describe(self) -> dict[str, Any]:
        """As JSON."""
        values = {name: getattr(self, name) for name in _Description.__annotations__}
        if isinstance(self.classes, str | os.PathLike):
            values["classes"] = str(Path(self.classes).resolve())
        given = {name: value for name, value in values.items() if value is not None}
        return {name: value if isinstance(value, str | int | float) else list(value) for name, value in given.items()}


@dataclass(frozen=True)
class OwnWeights(_Description):
    """A timm or `torchvision:` classifier and the file of its weights. Preprocessing defaults to the library's."""

    backbone: str
    weights: Location

    def __post_init__(self) -> None:
        super().__post_init__()
        if not Path(self.weights).is_file():
            raise InputError(f"No such file: {self.weights} (given as the model's weights).")

    def __str__(self) -> str:
        return os.fspath(self.weights)

    def describe(self) -> dict[str, Any]:
        return {"backbone": self.backbone, "weights": str(Path(self.weights).resolve())} | super().describe()


@dataclass(frozen=True)
class OwnModules(_Description):
    """Any two modules for which `classifier(extractor(images))` gives logits. They are copied, and never changed."""

    extractor: "nn.Module"
    classifier: "nn.Module"
    _: KW_ONLY
    # No library is there to supply these, and a wrong guess would go unnoticed.
    image_size: int = field()
    mean: Sequence[float] = field()
    std: Sequence[float] = field()

    def __str__(self) -> str:
        return type(self.extractor).__name__


OwnModel: TypeAlias = OwnWeights | OwnModules
Model: TypeAlias = Location | OwnModel
"""A run folder, an exported file, or the user's own classifier."""


def _read_classes(path: Path) -> list[str]:
    """A name on each line; or JSON: a list, names by index, or indices by name (torchvision's `class_to_idx`).

    The JSON may be a model's whole configuration, with one of those under a usual key.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        found = json.loads(text) if path.suffix.lower() == ".json" else None
    except OSError as error:
        raise InputError(f"Cannot read the classes in {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not a list of classes in UTF-8: {error}.") from error
    if found is None:
        names = [line.strip() for line in text.rstrip().split("\n")]
        if "" in names:
            raise InputError(f"Line {names.index('') + 1} of {path} is empty. Put a class's name on every line.")
        return names
    if isinstance(found, dict):
        found = next((found[key] for key in _CLASS_KEYS if isinstance(found.get(key), list | dict)), found)
    if isinstance(found, dict):
        by_name = all(type(value) is int for value in found.values())
        by_index = {str(value): key for key, value in found.items()} if by_name else found
        found = [by_index.get(str(index)) for index in range(len(found))]
    if not isinstance(found, list) or not all(type(name) in (str, int) for name in found):
        raise InputError(
            f"{path} must hold a list of names, or pair each name with one of the indices 0, 1, 2... "
            "In a model's configuration, they go under 'id2label' or 'label_names'."
        )
    return [str(name) for name in found]
