"""`evaluate`. Only comparing a run with its source-only model needs torch."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from uda.adapt.api.defaults import Inputs, find_model, open_predictor
from uda.adapt.config.own_model import Model, OwnModel
from uda.adapt.config.settings import SOURCE_ONLY
from uda.adapt.report.evaluation import write_evaluation_report
from uda.adapt.storage.record import Run, open_run
from uda.errors import InputError
from uda.images import ImageSet, ReadOptions, open_images
from uda.infer.metrics.evaluation import Evaluation, evaluate_pairs
from uda.infer.metrics.paired import BeforeAndAfter, Paired
from uda.infer.outputs import Classified
from uda.infer.predictor import Predictor
from uda.infer.runs.folder import EXPORTED, RECORD, REPORT, SOURCE_ONLY_EXPORTED, SOURCE_ONLY_WEIGHTS, Location
from uda.progress import SILENT, Reporter

Pairs = Iterable[Paired]


def evaluate(
    data: Inputs,
    model: Model | None = None,
    *,
    report: Location | None = None,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Evaluation:
    """The exported model's accuracy on labelled images, whose classes are matched to the model's by name.

    An adapted run is also compared with its source-only model. `report` names an HTML file to write.
    """
    found = model if isinstance(model, OwnModel) else find_model(model, reporter)
    images = open_images(data, labels=True, options=options or ReadOptions(), reporter=reporter)
    page = None if report is None else _report_path(Path(report))
    if isinstance(found, OwnModel):
        from uda.adapt.storage.trained import Trained

        trained = Trained.of(found, reporter)
        metadata, records = trained.metadata, trained.records(images, device=device)
    else:
        predictor = open_predictor(found, device, reporter)
        metadata, records = predictor.metadata, predictor.records(images)
    pairs: Pairs = ((record, None) for record in records)
    excuse = None
    run = open_run(found) if isinstance(found, Path) and found.is_dir() else None
    if run and run.record.result.verdict:  # a run with no target has none
        paired = _paired(run, records, metadata.precision, images, device)
        pairs, excuse = (pairs, paired) if isinstance(paired, str) else (paired, None)
    result = evaluate_pairs(str(found), reporter.track(pairs, "Evaluating", images.count), metadata.classes)
    result = replace(result, unlabelled=images.unlabelled, no_comparison=excuse)
    if page:
        write_evaluation_report(page, result, images.locations)
    return result


def _paired(run: Run, records: Iterable[Classified], precision: str, images: ImageSet, device: str) -> Pairs | str:
    """Each record with both models' classes, or else a sentence that says why that cannot be had."""
    if run.record.result.shipped == SOURCE_ONLY:
        return "The run kept the source-only model, so there is nothing to compare it with."
    if (run.folder / SOURCE_ONLY_EXPORTED).is_file() and (run.folder / EXPORTED).is_file():
        return _from_files(run.folder, records, precision, images, device)
    if not (run.folder / SOURCE_ONLY_WEIGHTS).is_file():
        return "The run holds no source-only model to compare with. `uda train` makes one that you can evaluate."
    try:
        from uda.adapt.storage.source_only import with_baseline
    except ModuleNotFoundError as error:  # an installation made only for serving
        return f"Comparing with the source-only model needs the package '{error.name}', which is not installed."
    return with_baseline(records, run.folder, precision, device)


def _from_files(
    run: Path, records: Iterable[Classified], precision: str, images: ImageSet, device: str
) -> Iterator[Paired]:
    """The source-only file is in fp32, so the adapted model's fp32 file stands in for one that is not."""
    names = [SOURCE_ONLY_EXPORTED] if precision == "fp32" else [SOURCE_ONLY_EXPORTED, EXPORTED]
    others = [Predictor(run / name, device=device).records(images) for name in names]
    for record, before, *unrounded in zip(records, *others, strict=True):
        outputs = before.outputs, (unrounded or [record])[0].outputs
        yield record, BeforeAndAfter(*(int(one.probabilities.argmax()) for one in outputs)) if all(outputs) else None


def _report_path(path: Path) -> Path:
    """Checked before the long part. The suffix keeps a slip from replacing a file of labels."""
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {path}. Give --report the name of a file that ends in .html.")
    if path.name == REPORT and path.with_name(RECORD).is_file():
        raise InputError(f"{path} is that run's own report, and would be replaced. Give --report another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder of {path}: {error.strerror}. Give --report another place.") from error
    return path
