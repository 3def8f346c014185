"""The whole pipeline on a real synthetic-to-real problem that needs no download."""

import csv
from dataclasses import dataclass
from pathlib import Path

from uda.adapt.api.adapt import adapt
from uda.adapt.api.demo_digits import draw_fonts, write_handwriting
from uda.adapt.api.export import export
from uda.adapt.api.predict import predict
from uda.adapt.api.score import score
from uda.adapt.storage.trained import Trained
from uda.errors import InputError
from uda.images import open_images
from uda.infer.label_free.estimate import Estimate
from uda.infer.runs.folder import Location
from uda.models.small import SMALL_CNN
from uda.progress import SILENT, Reporter

STEPS = 240
_MARKER = ".uda-demo"


@dataclass(frozen=True)
class Demo:
    run: Path
    verdict: str | None
    lsd: float
    estimated_accuracy: Estimate
    accuracy_before: float
    accuracy_after: float
    """True accuracies, from labels that are looked at only once everything else is done."""


def demo(out: Location = "uda-demo", *, device: str = "auto", reporter: Reporter = SILENT) -> Demo:
    """Adapt from fonts to handwriting, then score, export and predict, in `out`. Its run becomes the latest."""
    folder = Path(out)
    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use for something else. Give --out a new or an empty folder.")
    source, target, predictions = folder / "fonts", folder / "handwritten", folder / "predictions.csv"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    with reporter.task("Drawing digits"):
        draw_fonts(source)
        truth = write_handwriting(target)

    result = adapt(
        source,
        target,
        backbone=SMALL_CNN,
        steps=STEPS,
        out=folder / "run",
        overwrite=True,
        device=device,
        reporter=reporter,
    )
    [scored] = score(result.run, target, device=device, reporter=reporter)
    exported = export(result.run, reporter=reporter)
    predict(target, exported.path, predictions, overwrite=True, device=device, reporter=reporter)

    with predictions.open(newline="", encoding="utf-8") as file:
        after = {row["file"]: row["label"] for row in csv.DictReader(file)}
    baseline = Trained.load(result.run, source_only=True)
    records = baseline.records(open_images(target, labels=False), device=device)
    before = {one.name: baseline.metadata.classes[one.outputs.probabilities.argmax()] for one in records if one.outputs}

    def accuracy(labels: dict[str, str]) -> float:
        return sum(label == truth[Path(name).name] for name, label in labels.items()) / len(truth)

    return Demo(result.run, result.verdict, scored.lsd, scored.estimated_accuracy, accuracy(before), accuracy(after))
