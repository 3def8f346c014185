"""One case under one method, through the public API. Labels are looked at only after `adapt` has returned."""

import tempfile
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from typing import Any

from uda.adapt import Result, Trained, adapt, train
from uda.adapt.methods import Method, Step
from uda.images import open_images
from uda.infer.metrics.evaluation import evaluate_records

from .cases import Case, rough_mix


class NoLoss(Method):
    """Leaves the pseudo-labels to work alone."""

    def loss(self, step: Step) -> float:
        return 0.0


def measure(case: Case, data: Path, *, class_mix: bool = False, **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        source, target, test = case.inputs(data, Path(scratch))
        return _measured(adapt(source, target, class_mix=rough_mix(target) if class_mix else None, **options), test)


def measure_without_source(case: Case, data: Path, runs: Path) -> dict[str, Any]:
    """`uda train` on the whole source, kept in `runs` for its other cases, and then `uda adapt --model`."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        source, target, test = case.inputs(data, Path(scratch))
        run = runs / case.source
        return _measured(adapt(target=target, model=run if run.exists() else train(source, out=run).run), test)


def measure_unrelated(source: Path, target: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        return asdict(adapt(source, target)) | {"run": None}


def _measured(result: Result, test: Path) -> dict[str, Any]:
    figures: dict[str, Any] = {"run": None}
    for prefix, model in (("", Trained.load(result.run)), ("source_only_", Trained.load(result.run, source_only=True))):
        found = evaluate_records("", model.records(open_images(test, labels=True)), model.metadata.classes)
        figures |= {f"{prefix}accuracy": found.accuracy, f"{prefix}by_class": found.mean_class_accuracy}
    return asdict(result) | figures
