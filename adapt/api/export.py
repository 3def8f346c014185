"""Writing a model as one ONNX file, which is checked before it gets its name."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from uda.adapt.config.own_model import Model, OwnModel
from uda.adapt.data.frozen_pass import probe_images
from uda.adapt.onnx_export.reduced_precision import FEWEST_IMAGES, MOST_IMAGES, Fidelity, narrow
from uda.adapt.storage.onnx_file import converted, described, write_file
from uda.adapt.storage.record import Run, open_run
from uda.adapt.storage.trained import Trained
from uda.errors import InputError, RunError
from uda.images import ImageSet, Input, ReadOptions, Resize, open_images, ordered_map
from uda.infer.predictor import Predictor
from uda.infer.runs.exports import FILES, serve
from uda.infer.runs.folder import EXPORTED, Location, is_latest, is_model_file
from uda.infer.stream import Record, load
from uda.progress import SILENT, Reporter

_CHECKED_IMAGES = 16
_LONGEST_STRIDE = 100  # so that a huge table is not read to its end for a few images


@dataclass(frozen=True)
class Exported:
    path: Path
    size: int
    checked_images: int
    """How many real images were compared with torch. If 0, there were none and test patterns were used."""
    largest_difference: float | None
    """Between torch's probabilities and LSD and the fp32 graph's. None if the run held that graph already."""
    precision: str = "fp32"
    fidelity: Fidelity | None = None
    """How an int8 or fp16 file compares with the fp32 graph."""


def export(
    model: Model | None = None,
    out: Location | None = None,
    *,
    precision: str = "fp32",
    target: Input | Sequence[Input] | None = None,
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Exported:
    """Export `model`, by default the latest run, calibrated and checked on `target`, by default the run's.

    With no `out` the file goes into the run's folder, and becomes the one that `predict` and `evaluate` use.
    """
    if precision not in FILES:
        raise InputError(f"Unknown precision '{precision}'. Choose from {', '.join(FILES)}.")
    run = None if isinstance(model, OwnModel) else _open(model, reporter)
    path = _destination(run, out, precision)
    given = None if target is None else open_images(target, labels=False, options=options or ReadOptions())
    images = given or (_run_images(run, precision) if run else None)
    if images is None and precision == "int8":
        reason = "the run's target is gone, or it has none" if run else "none were given"
        raise InputError(f"int8 is calibrated on images like those it will see, and {reason}. Add --target IMAGES.")

    if run and run.of_modules:
        metadata, trained = Predictor(run.folder / EXPORTED, device="cpu").metadata, None
    else:
        trained = Trained.of(model, reporter) if isinstance(model, OwnModel) else Trained.load(model)
        metadata = trained.metadata
    real = _spread(images, metadata.resize, _CHECKED_IMAGES if precision == "fp32" else MOST_IMAGES) if images else []
    fewest = FEWEST_IMAGES if precision == "int8" else int(given is not None)
    if len(real) < fewest:
        raise InputError(
            f"Exporting in {precision} needs {fewest} or more different, readable images, and found {len(real)}. "
            "Give more with --target."
        )

    if trained:
        checked = real[:: max(1, len(real) // _CHECKED_IMAGES)][:_CHECKED_IMAGES]
        content, difference = converted(trained, checked, reporter)
    else:
        assert run
        checked, content, difference = [], (run.folder / EXPORTED).read_bytes(), None
    fidelity = None
    if precision != "fp32":
        if missing := max(0, FEWEST_IMAGES - len(real)):
            reporter.note(f"With only {len(real)} real images, test patterns make up the number. See --target.")
            real += list(probe_images(metadata.resize.size, missing))
        content, fidelity = narrow(content, precision, real, reporter)
        content = described(onnx.load_from_string(content), replace(metadata, precision=precision))
    in_run = run is not None and path.resolve() == (run.folder / FILES[precision]).resolve()
    if trained or fidelity or not in_run:  # a run that was made from modules has no other copy of its fp32 file
        write_file(content, path)
    if run and in_run:
        serve(run.folder, precision)
    return Exported(path, len(content), len(checked), difference, precision, fidelity)


def _open(model: Location | None, reporter: Reporter) -> Run:
    if is_model_file(model):
        raise InputError(f"{model} is a file, and export takes a run folder.")
    run = open_run(model)
    if is_latest(model):
        reporter.note(f"Model: {run.folder} (the latest run)")
    return run


def _destination(run: Run | None, out: Location | None, precision: str) -> Path:
    path = (run.folder if run else Path()) / FILES[precision] if out is None else Path(out)
    if path.is_dir() or path.suffix.lower() != ".onnx":
        raise InputError(f"Cannot export to {path}. Give --out the name of a file that ends in .onnx.")
    if out is None and run is None and path.exists():
        raise InputError(f"{path} is already there. To replace it, name it with --out.")
    for other, name in FILES.items():
        if run and other != precision and path.resolve() == (run.folder / name).resolve():
            raise InputError(f"{path} is where the run keeps its {other} model. Leave out --out, or name another file.")
    return path


def _run_images(run: Run, precision: str) -> ImageSet | None:
    """Source images will do for a check, but would give int8 the ranges of the wrong domain."""
    for role in ("target",) if precision == "int8" else ("target", "source"):
        with suppress(InputError, RunError):  # the run may have been moved away from its images
            # Only int8 needs them badly enough to use the network.
            places = [
                place for place in getattr(run.record.inputs, role) if precision == "int8" or Path(place).exists()
            ]
            return open_images(places, labels=False, options=run.record.inputs.options)
    return None


def _spread(images: ImageSet, resize: Resize, most: int) -> list[NDArray[np.uint8]]:
    """Up to `most` different images, from all over the input, since it may be sorted by class."""
    span = min(images.count or most, most * _LONGEST_STRIDE)
    wanted = set(np.linspace(0, span - 1, most).round().tolist())
    samples = (sample for place, sample in enumerate(islice(images, span)) if place in wanted)
    records: Iterator[Record[None]] = ordered_map(lambda sample: load(sample, resize), samples)
    return list({record.digest: record.pixels for record in records if record.pixels is not None}.values())
