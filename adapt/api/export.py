"""Writing a model as one ONNX file, which is checked before it gets its name."""

import json
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from uda.adapt.config.own_model import Model, OwnModel
from uda.adapt.config.settings import SOURCE_ONLY
from uda.adapt.data.frozen_pass import probe_images
from uda.adapt.onnx_export.reduced_precision import FEWEST_IMAGES, MOST_IMAGES, Fidelity, narrow
from uda.adapt.storage.onnx_file import converted, described, spread
from uda.adapt.storage.record import Run, open_run
from uda.adapt.storage.trained import Trained
from uda.atomic import locked
from uda.errors import InputError, RunError
from uda.images import ImageSet, Input, ReadOptions, open_images
from uda.infer.predictor import Predictor
from uda.infer.runs.exports import CHOICES, FILES, SOURCE_ONLY_FILES, serve
from uda.infer.runs.folder import RECORD, SOURCE_ONLY_WEIGHTS, Location, is_latest, is_model_file
from uda.progress import SILENT, Reporter
from uda.replacing import NotOurs, is_replaceable, sealed_path

_CHECKED_IMAGES = 16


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
    source_only: bool = False
    """Whether it was asked for the model from before adapting."""


def export(
    model: Model | None = None,
    out: Location | None = None,
    *,
    precision: str = "fp32",
    target: Input | Sequence[Input] | None = None,
    source_only: bool = False,
    overwrite: bool = False,
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Exported:
    """Export `model`, by default the latest run, calibrated and checked on `target`, by default the run's.

    With no `out` the file goes into the run's folder, and becomes the one that `predict` and `evaluate` use.
    With `source_only` it is the run's model from before adapting.
    """
    if precision not in FILES:
        raise InputError(f"Unknown precision '{precision}'. Choose from {', '.join(FILES)}.")
    run = None if isinstance(model, OwnModel) else _open(model, reporter)
    record = _record_now(run)
    earlier = source_only and _has_earlier_model(run, reporter)
    names = SOURCE_ONLY_FILES if earlier else FILES
    path = _destination(run, out, names[precision], overwrite)
    in_run = run is not None and path.resolve() == (run.folder / names[precision]).resolve()
    # A run that was made from modules holds its fp32 files already, and has no other copy of them.
    held = run.folder / names["fp32"] if run and run.of_modules else None
    there = held is not None and in_run and precision == "fp32"
    overwrite = overwrite or there or _check_destination(path, in_run)
    given = None if target is None else open_images(target, labels=False, options=options or ReadOptions())
    images = given or (_run_images(run, precision) if run else None)
    if images is None and precision == "int8":
        reason = "the run's target is gone, or it has none" if run else "none were given"
        raise InputError(f"int8 is calibrated on images like those it will see, and {reason}. Add --target IMAGES.")

    if held:
        metadata, trained = Predictor(held, device="cpu").metadata, None
    elif isinstance(model, OwnModel):
        metadata = (trained := Trained.of(model, reporter)).metadata
    else:
        assert run
        metadata = (trained := Trained.load(run.folder, source_only=earlier)).metadata
    real = spread(images, metadata.resize, _CHECKED_IMAGES if precision == "fp32" else MOST_IMAGES) if images else []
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
        assert held
        checked, content, difference = [], held.read_bytes(), None
    fidelity = None
    if precision != "fp32":
        if missing := max(0, FEWEST_IMAGES - len(real)):
            reporter.note(f"With only {len(real)} real images, test patterns make up the number. See --target.")
            real += list(probe_images(metadata.resize.size, missing))
        content, fidelity = narrow(content, precision, real, reporter)
        content = described(onnx.load_from_string(content), replace(metadata, precision=precision))
    with locked(run.folder) if run else nullcontext():  # as is a run while its files are being replaced
        if _record_now(run) != record:
            raise RunError("The run was replaced while it was being exported, so nothing was written. Export it again.")
        if not there:
            path.parent.mkdir(parents=True, exist_ok=True)
            with sealed_path(path, overwrite=overwrite) as temporary:
                temporary.write_bytes(content)
        if run and in_run:
            serve(run.folder / names[precision])
    return Exported(path, len(content), len(checked), difference, precision, fidelity, source_only)


def _open(model: Location | None, reporter: Reporter) -> Run:
    if is_model_file(model):
        raise InputError(f"{model} is a file, and export takes a run folder.")
    run = open_run(model)
    if is_latest(model):
        reporter.note(f"Model: {run.folder} (the latest run)")
    return run


def _record_now(run: Run | None) -> bytes | None:
    """It is the first file to go when a run is replaced, and the last to come."""
    with suppress(FileNotFoundError):
        return (run.folder / RECORD).read_bytes() if run else None
    return None


def _has_earlier_model(run: Run | None, reporter: Reporter) -> bool:
    """False if the run's own model is the source-only one. It is an error if there is none at all."""
    if run is None:
        raise InputError("--source-only takes a run: your own model has not been adapted. Leave the flag out.")
    if run.record.result.shipped == SOURCE_ONLY:
        reporter.note("The run's model is the source-only one already.")
        return False
    if not (run.folder / (name := SOURCE_ONLY_FILES["fp32"] if run.of_modules else SOURCE_ONLY_WEIGHTS)).is_file():
        raise InputError(f"The run {run.folder} holds no source-only model: it has no {name}. `uda train` makes one.")
    return True


def _destination(run: Run | None, out: Location | None, name: str, overwrite: bool) -> Path:
    path = (run.folder if run else Path()) / name if out is None else Path(out)
    if path.is_dir() or path.suffix.lower() != ".onnx":
        raise InputError(f"Cannot export to {path}. Give --out the name of a file that ends in .onnx.")
    if out is None and run is None and path.exists() and not overwrite:
        raise InputError(f"{path} is already there. Name another with --out, or replace it with --overwrite.")
    ours = run is not None and path.parent.resolve() == run.folder.resolve() and path.name == name
    for choice, file in CHOICES.items():
        if path.name == file and path.with_name(RECORD).is_file() and not ours:
            raise InputError(
                f"{path} is where the run keeps its {choice} model. Leave out --out, or name another file."
            )
    return path


def _check_destination(path: Path, in_run: bool) -> bool:
    """Refuse a file that is plainly not ours before any work. True if it may be replaced although it has no seal.

    Release 0.1.0 sealed nothing, and what it exported into a run can be made again from that run. Any other export
    with no seal, such as a copy, is left to be compared with the new one.
    """
    if is_replaceable(path):
        return False
    try:
        entries = {entry.key: entry.value for entry in onnx.load(path, load_external_data=False).metadata_props}
        released = json.loads(entries["uda"])["format"] == 1 and entries.keys() <= {"uda", "uda.statistics"}
    except (DecodeError, KeyError, TypeError, ValueError):
        raise NotOurs(path) from None
    return in_run and released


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
