"""Finding the model and the images that a verb is to use, where the user named none or a run folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from uda.adapt.storage.record import open_run
from uda.adapt.storage.run_classifier import RunClassifier
from uda.errors import InputError
from uda.images import ImageSet, Input, ReadOptions, open_images
from uda.infer.predictor import Predictor
from uda.infer.runs.exports import served_file
from uda.infer.runs.folder import LATEST, Location, is_latest, is_model_file, nearby
from uda.progress import Reporter

Inputs: TypeAlias = Input | Sequence[Input]


def find_model(model: Location | None, reporter: Reporter) -> Path:
    """An exported file, or the folder of a finished run."""
    if model is not None and is_model_file(model):
        return Path(model)
    folder = open_run(model).folder
    if is_latest(model):
        reporter.note(f"Model: {folder} (the latest run)")
    return folder


def unlabelled(inputs: Inputs | None, models: list[Path], options: ReadOptions | None, reporter: Reporter) -> ImageSet:
    if inputs is None:
        inputs, stored = _default_target(models)
        options = stored if options in (None, ReadOptions()) else options
        reporter.note(f"Images: {', '.join(inputs)} (the run's target)")
    return open_images(inputs, labels=False, options=options or ReadOptions(), reporter=reporter)


def open_classifier(path: Path, device: str, reporter: Reporter, *, threads: int = 1) -> Predictor | RunClassifier:
    """An exported file, the one that was exported into a run, or else the run itself."""
    if path.is_dir() and not served_file(path).is_file():
        classifier = RunClassifier(path, device, reporter)
        reporter.note(f"Using {classifier}. Nothing is exported: `uda export` writes a file to deploy.")
        return classifier
    predictor = Predictor(path, device=device, threads=threads)
    if predictor.gpu_fault:
        reporter.note(f"The GPU cannot be used: {predictor.gpu_fault}")
    reporter.note(f"Running on {predictor.provider}: {predictor}")
    return predictor


def _default_target(models: Sequence[Location]) -> tuple[list[str], ReadOptions]:
    """The target of the first run folder among `models`, or else of the latest run."""
    folders = [model for model in models if Path(model).is_dir()]
    if not folders and not LATEST.is_file():
        raise InputError("No images were given, and there is no latest run whose target could be used. Name some.")
    runs = [open_run(folder) for folder in folders] or [open_run()]
    for run in runs:
        if target := run.record.inputs.target:
            return [nearby(location) for location in target], run.record.inputs.options
    raise InputError(f"No images were given, and the run {runs[0].folder} has no target to use. Name some.")
