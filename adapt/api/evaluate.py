"""`evaluate`. An exported file needs no torch, and nor does a run on its own target."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from uda.adapt.api.defaults import Inputs, find_model, open_classifier
from uda.adapt.config.own_model import Model, OwnModel
from uda.adapt.config.settings import SOURCE_ONLY
from uda.adapt.report.evaluation import write_evaluation_report
from uda.adapt.storage.record import Run, open_run
from uda.adapt.storage.run_classifier import RunClassifier
from uda.errors import InputError
from uda.images import ImageSet, ReadOptions, open_images
from uda.infer.metrics.evaluation import Evaluation, evaluate_pairs
from uda.infer.metrics.paired import Paired, side_by_side
from uda.infer.predictor import Predictor
from uda.infer.runs.folder import EXPORTED, RECORD, REPORT, SOURCE_ONLY_EXPORTED, SOURCE_ONLY_WEIGHTS, Location
from uda.progress import SILENT, Reporter
from uda.replacing import NotOurs, is_replaceable


def evaluate(
    data: Inputs,
    model: Model | None = None,
    *,
    report: Location | None = None,
    overwrite: bool = False,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Evaluation:
    """A model's accuracy on labelled images, whose classes are matched to the model's by name.

    An adapted run is also compared with its source-only model. `report` names an HTML file to write.
    """
    found = model if isinstance(model, OwnModel) else find_model(model, reporter)
    images = open_images(data, labels=True, options=options or ReadOptions(), reporter=reporter)
    page = None if report is None else _report_path(Path(report), overwrite)
    paired: Iterable[Paired] | str | None = None
    if isinstance(found, OwnModel):
        from uda.adapt.storage.trained import Trained

        trained = Trained.of(found, reporter)
        metadata, used = trained.metadata, str(found)
        records = trained.records(images, device=device, reporter=reporter)
    else:
        classifier = open_classifier(found, device, reporter)
        metadata, used, records = classifier.metadata, str(classifier), classifier.records(images)
        if found.is_dir() and (run := open_run(found)).record.result.verdict:  # a run with no target has none
            paired = _paired(run, classifier, images, device)
    pairs = ((record, None) for record in records) if paired is None or isinstance(paired, str) else paired
    tracked = reporter.track(pairs, "Evaluating", images.count)
    result = evaluate_pairs(str(found), tracked, metadata.classes, unknown=metadata.unknown, taught=metadata.taught)
    comparison = result.comparison
    if comparison and comparison.harmful:
        way_back = f"To go back to the model from before: uda export --source-only --model {shlex.quote(str(found))}"
        comparison = replace(comparison, conclusion=f"{comparison.conclusion} {way_back}")
    excuse = paired if isinstance(paired, str) else None
    result = replace(result, unlabelled=images.unlabelled, unread=dict(images.unread))
    result = replace(result, used=used, comparison=comparison, no_comparison=excuse)
    if page:
        page.parent.mkdir(parents=True, exist_ok=True)
        write_evaluation_report(page, result, images, metadata.resize, overwrite=overwrite)
    return result


def _paired(run: Run, classifier: Predictor | RunClassifier, images: ImageSet, device: str) -> Iterable[Paired] | str:
    """Each record with both models' classes, or else a sentence that says why that cannot be had."""
    if run.record.result.shipped == SOURCE_ONLY:
        return "The run kept the source-only model, so there is nothing to compare it with."
    if isinstance(classifier, Predictor) and classifier.source_only:
        return "This is the source-only model, which the run was set back to. `uda export` returns to the adapted one."
    precision = classifier.metadata.precision
    # The source-only file is in fp32, so the adapted model's fp32 file stands in for one that is not.
    files = [run.folder / name for name in (SOURCE_ONLY_EXPORTED, EXPORTED)]
    if all(file.is_file() for file in files):
        others = (Predictor(file, device=device) for file in files[: 1 if precision == "fp32" else 2])
        return side_by_side(classifier.records(images), *(other.records(images) for other in others))
    if not (run.folder / SOURCE_ONLY_WEIGHTS).is_file():
        return "The run holds no source-only model to compare with. `uda train` makes one that you can evaluate."
    if isinstance(classifier, RunClassifier):
        return classifier.paired(images)
    try:
        from uda.adapt.storage.source_only import with_baseline
    except ModuleNotFoundError as error:  # an installation made only for serving
        return f"Comparing with the source-only model needs the package '{error.name}', which is not installed."
    return with_baseline(classifier.records(images), run.folder, precision, device)


def _report_path(path: Path, overwrite: bool) -> Path:
    """Checked before the long part. The suffix keeps a slip from replacing a file of labels."""
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {path}. Give --report the name of a file that ends in .html.")
    if path.name == REPORT and path.with_name(RECORD).is_file():
        raise InputError(f"{path} is that run's own report, and would be replaced. Give --report another name.")
    if not (overwrite or is_replaceable(path)):
        raise NotOurs(path)
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write a file in {path.parent}. Give --report another place.")
    return path
