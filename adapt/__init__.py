"""Training, adapting, scoring and exporting. Each name is imported on first use, since most of them need torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uda.adapt.api.adapt import Result, adapt, train
    from uda.adapt.api.demo import demo
    from uda.adapt.api.distil import Distilled, distil
    from uda.adapt.api.evaluate import evaluate
    from uda.adapt.api.export import Exported, export
    from uda.adapt.api.label import Labelled, label
    from uda.adapt.api.predict import predict
    from uda.adapt.api.runs import ListedRun, list_runs
    from uda.adapt.api.sample import Sampled, sample
    from uda.adapt.api.score import score
    from uda.adapt.config.own_model import OwnModules, OwnWeights
    from uda.adapt.storage.trained import Trained

__all__ = [
    "Distilled",
    "Exported",
    "Labelled",
    "ListedRun",
    "OwnModules",
    "OwnWeights",
    "Result",
    "Sampled",
    "Trained",
    "adapt",
    "demo",
    "distil",
    "evaluate",
    "export",
    "label",
    "list_runs",
    "predict",
    "sample",
    "score",
    "train",
]

_MODULES = {
    "api.adapt": ("Result", "adapt", "train"),
    "api.demo": ("demo",),
    "api.distil": ("Distilled", "distil"),
    "api.evaluate": ("evaluate",),
    "api.export": ("Exported", "export"),
    "config.own_model": ("OwnModules", "OwnWeights"),
    "api.label": ("Labelled", "label"),
    "api.predict": ("predict",),
    "api.runs": ("ListedRun", "list_runs"),
    "api.sample": ("Sampled", "sample"),
    "api.score": ("score",),
    "storage.trained": ("Trained",),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
