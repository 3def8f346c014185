"""`predict`. An exported file needs no torch, and nor does a run on its own target."""

from pathlib import Path

from uda.adapt.api.defaults import Inputs, find_model, open_classifier, unlabelled
from uda.errors import InputError
from uda.images import ReadOptions, cpu_count
from uda.infer.classifier import Written
from uda.infer.runs.folder import Location
from uda.progress import SILENT, Reporter


def predict(
    inputs: Inputs | None = None,
    model: Location | None = None,
    out: Location | None = None,
    *,
    shard: tuple[int, int] = (1, 1),
    resume: bool = False,
    overwrite: bool = False,
    min_confidence: float = 0.0,
    top: int = 1,
    sort_into: Location | None = None,
    device: str = "auto",
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Written:
    """Write a prediction for each image to `out`, or as CSV to stdout.

    The model defaults to the latest run, and the inputs to that run's target. The `shard` (2, 4) is the second part
    of four. `top` is how many classes a row names, and `sort_into` a folder to copy the images into, by class.
    """
    if not 0 <= min_confidence <= 1:
        raise InputError(f"The least confidence must be from 0 to 1, not {min_confidence}.")
    path = find_model(model, reporter)
    images = unlabelled(inputs, [path], options, reporter)
    if out is not None and str(Path(out).resolve()) in images.locations:
        raise InputError(f"{out} is one of the inputs, and would be replaced. Choose another --out.")
    count = images.shard(*shard).count
    threads = max(1, cpu_count() // count) if count else 1  # with fewer images than cores, they share them out
    classifier = open_classifier(path, device, reporter, threads=threads)
    return classifier.write(
        images,
        None if out is None else Path(out),
        shard=shard,
        resume=resume,
        overwrite=overwrite,
        min_confidence=min_confidence,
        top=top,
        sort_into=None if sort_into is None else Path(sort_into),
        reporter=reporter,
    )
