"""`distil`. Torch is imported only once the arguments have been found usable."""

import shlex
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uda.adapt.api.adapt import Result
from uda.adapt.api.defaults import Inputs, find_model, unlabelled
from uda.adapt.config.recipes import DEFAULT
from uda.adapt.pipeline.command_line import flags, input_flags, reading_flags
from uda.adapt.pipeline.job import Job
from uda.adapt.storage.record import Run, open_run
from uda.adapt.storage.workspace import check_free, claim
from uda.errors import InputError, RunError
from uda.images import ImageSet, ReadOptions, open_images
from uda.infer.runs.exports import FILES
from uda.infer.runs.folder import Location, is_model_file, nearby
from uda.progress import SILENT, Reporter


@dataclass(frozen=True, kw_only=True)
class Distilled(Result):
    """The student's run."""

    teacher: Path
    backbone: str
    image_size: int
    agreement: float
    """The share of the held-out target images that get the teacher's label."""
    expected_loss: float
    """The accuracy, from 0 to 1, that it is expected to give up against the teacher."""
    held_out: int
    """How many images those two were measured on."""
    speedup: float
    """The teacher's time for an image over the student's, on one core of this machine and without decoding."""
    exported: Path
    """The file that `predict` and `evaluate` use: the int8 one where that is faster."""
    holds_in_int8: bool


def distil(
    model: Location | None = None,
    target: Inputs | None = None,
    *,
    backbone: str | None = None,
    max_loss: float = 0.02,
    out: Location | None = None,
    image_size: int | None = None,
    backbone_weights: Location | None = None,
    device: str = "auto",
    overwrite: bool = False,
    options: ReadOptions | None = None,
    reporter: Reporter = SILENT,
) -> Distilled:
    """Teach a small network what the run `model` answers for `target`. The defaults are the latest run and its own.

    If no student is within `max_loss` of the teacher's accuracy, this raises `RunError` and has written nothing.
    """
    started, folder = time.monotonic(), Path(out) if out else None
    if not 0 <= max_loss <= 1:
        raise InputError(f"--max-loss is a share from 0 to 1, such as 0.02 for two points, not {max_loss:g}.")
    if backbone_weights and not backbone:
        raise InputError("--backbone-weights needs --backbone, to say whose they are.")
    if is_model_file(model):
        raise InputError(f"{model} is a file, and distil takes a run folder.")
    named = {name: value for name, value in (("backbone", backbone), ("image_size", image_size)) if value is not None}
    DEFAULT.updated(named)  # refuses bad settings
    run = open_run(find_model(model, reporter))
    if folder and folder.resolve() == run.folder.resolve():
        raise InputError(f"{folder} is the teacher, which its student must not replace. Choose another --out.")
    if folder:
        check_free(folder, overwrite)
    images, reading = unlabelled(target, [run.folder], options, reporter), options or ReadOptions()
    reading = run.record.inputs.options if target is None and reading == ReadOptions() else reading
    weights = Path(backbone_weights) if backbone_weights else None
    settings = named | {"method": "distil"}
    job = Job(_source(run, reporter), images, reading, "default", settings, weights, model=run.folder)

    from uda.adapt.distillation.search import find_student

    student = find_student(run, job, max_loss, device, reporter)
    # Only now, so that a search which fails or is stopped leaves no trace, and the teacher stays the latest run.
    with claim(folder, job.describe(), resume=False, overwrite=overwrite) as place, place.finishing() as results:
        record = student.save(results, _command(job, max_loss), started)
    files, trial = student.files, student.trial
    return Distilled(
        **vars(record.result),
        run=place.folder,
        teacher=run.folder,
        backbone=record.architecture.backbone,
        image_size=record.architecture.resize.size,
        agreement=trial.agreement,
        expected_loss=trial.loss,
        held_out=len(trial.rows),
        speedup=files.speedup,
        exported=place.folder / FILES[files.served],
        holds_in_int8=files.holds_in_int8,
    )


def _source(run: Run, reporter: Reporter) -> ImageSet | None:
    """That of the run or, if it had none, of the nearest one that it came from."""
    inputs, visited = run.record.inputs, set()
    with suppress(InputError, RunError):  # it is of use, but may be on another machine by now
        while not inputs.source and isinstance(inputs.model, str) and inputs.model not in visited:
            visited.add(inputs.model)
            inputs = open_run(Path(inputs.model)).record.inputs
        return open_images(inputs.source, labels=True, options=inputs.options, reporter=reporter)
    reporter.note("The teacher's source images are not at hand, so the student learns from the target alone.")
    return None


def _command(job: Job, max_loss: float) -> str:
    inputs = job.describe()
    words = ["uda", "distil", "--model", nearby(str(inputs.model)), "--max-loss", f"{max_loss:g}"]
    words += input_flags(target=inputs.target)
    given = {**job.settings, "method": None, "backbone_weights": inputs.backbone_weights}
    return shlex.join([*words, *flags(given), *reading_flags(inputs.options)])
