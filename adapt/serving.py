"""The verbs that use a finished model, be it a run folder or an exported file. Only a run folder needs torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from ..images import ImageSet, Input, InputError, ReadOptions, open_images
from ..infer.evaluation import Evaluation, evaluate_records
from ..infer.predictor import Predictor, Written
from ..infer.progress import SILENT, Reporter
from ..infer.runs import EXPORTED, Location, default_target, is_latest, is_model_file, open_run
from ..infer.scores import Score, ranked, score_records

Inputs: TypeAlias = Input | Sequence[Input]


def predict(
    inputs: Inputs | None = None,
    model: Location | None = None,
    out: Location | None = None,
    *,
    resume: bool = False,
    min_confidence: float = 0.0,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Written:
    """Write a prediction for each image to `out`, or as CSV to stdout. A run is exported first if it has not been.

    The model defaults to the latest run, and the inputs to that run's target.
    """
    if not 0 <= min_confidence <= 1:
        raise InputError(f"The least confidence must be from 0 to 1, not {min_confidence}.")
    path = _find(model, reporter)
    images = _unlabelled(inputs, [path], options, reporter)
    if out is not None and str(Path(out).resolve()) in images.locations:
        raise InputError(f"{out} is one of the inputs, and would be replaced. Choose another --out.")
    predictor = _predictor(path, device, reporter)
    file = None if out is None else Path(out)
    return predictor.write(images, file, resume=resume, min_confidence=min_confidence, reporter=reporter)


def evaluate(
    data: Inputs,
    model: Location | None = None,
    *,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Evaluation:
    """The exported model's accuracy on labelled images, whose classes are matched to the model's by name."""
    path = _find(model, reporter)
    images = open_images(data, labels=True, options=options or ReadOptions())
    predictor = _predictor(path, device, reporter)
    records = reporter.track(predictor.records(images), "Evaluating", images.count)
    return evaluate_records(str(path), records, predictor.classes)


def score(
    models: Location | Sequence[Location] | None = None,
    target: Inputs | None = None,
    *,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> list[Score]:
    """Score each model on unlabelled images, best first. The defaults are the latest run and its target."""
    listed = [models] if isinstance(models, str | os.PathLike) else models
    paths = [_find(model, reporter) for model in listed or ()] or [_find(None, reporter)]
    images = _unlabelled(target, paths, options, reporter)
    return ranked(_score(path, images, device, reporter) for path in paths)


def _score(path: Path, images: ImageSet, device: str, reporter: Reporter) -> Score:
    if path.is_file():
        predictor = Predictor(path, device=device)
        metadata, records = predictor.metadata, predictor.records(images)
    else:
        from .trained import Trained

        trained = Trained.load(path)
        metadata, records = trained.metadata, trained.records(images, device=device, reporter=reporter)
    tracked = reporter.track(records, "Scoring", images.count)
    return score_records(str(path), tracked, metadata.classes, metadata.statistics)


def _find(model: Location | None, reporter: Reporter) -> Path:
    if model is not None and is_model_file(model):
        return Path(model)
    folder = open_run(model).folder
    if is_latest(model):
        reporter.note(f"Model: {folder} (the latest run)")
    return folder


def _unlabelled(inputs: Inputs | None, models: list[Path], options: ReadOptions | None, reporter: Reporter) -> ImageSet:
    if inputs is None:
        inputs, stored = default_target(models)
        options = stored if options in (None, ReadOptions()) else options
        reporter.note(f"Images: {', '.join(inputs)} (the run's target)")
    return open_images(inputs, labels=False, options=options or ReadOptions())


def _predictor(path: Path, device: str, reporter: Reporter) -> Predictor:
    if path.is_dir() and not (path / EXPORTED).is_file():
        from .exporting import export

        export(path, reporter=reporter)
    predictor = Predictor(path, device=device)
    reporter.note(f"Running on {predictor.provider}")
    return predictor
