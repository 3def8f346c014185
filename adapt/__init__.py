"""Training, adapting, scoring and exporting. Each name is imported on first use, since most of them need torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .adaptation import Result, adapt, train
    from .demonstration import demo
    from .evaluating import evaluate
    from .exporting import Exported, export
    from .own import OwnModules, OwnWeights
    from .predicting import predict
    from .sampling import Sampled, sample
    from .scoring import score
    from .trained import Trained

__all__ = [
    "Exported",
    "OwnModules",
    "OwnWeights",
    "Result",
    "Sampled",
    "Trained",
    "adapt",
    "demo",
    "evaluate",
    "export",
    "predict",
    "sample",
    "score",
    "train",
]

_MODULES = {
    "adaptation": ("Result", "adapt", "train"),
    "demonstration": ("demo",),
    "evaluating": ("evaluate",),
    "exporting": ("Exported", "export"),
    "own": ("OwnModules", "OwnWeights"),
    "predicting": ("predict",),
    "sampling": ("Sampled", "sample"),
    "scoring": ("score",),
    "trained": ("Trained",),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
