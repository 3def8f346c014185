"""One case under one method, through the public API. Labels are looked at only after `adapt` has returned."""

import tempfile
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from typing import Any

from uda.adapt import Result, Trained, adapt, train
from uda.images import open_images
from uda.infer.metrics.evaluation import evaluate_records

from .cases import Case


def measure(case: Case, data: Path, method: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        source, target, test = case.inputs(data, Path(scratch))
        return _measured(adapt(source, target, method, seed=seed), target, test)


def measure_without_source(case: Case, data: Path, runs: Path) -> dict[str, Any]:
    """`uda train` on the whole source, kept in `runs` for its other cases, and then `uda adapt --model`."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        source, target, test = case.inputs(data, Path(scratch))
        run = runs / case.source
        result = adapt(target=target, model=run if run.exists() else train(source, out=run).run)
        return _measured(result, target, test)


def _measured(result: Result, target: Path, test: Path) -> dict[str, Any]:
    models = Trained.load(result.run), Trained.load(result.run, source_only=True)
    after, before = (_accuracy(model, test) for model in models)
    count = open_images(target, labels=False).count
    return asdict(result) | {"run": None, "accuracy": after, "source_only_accuracy": before, "count": count}


def _accuracy(model: Trained, test: Path) -> float:
    return evaluate_records("", model.records(open_images(test, labels=True)), model.metadata.classes).accuracy
