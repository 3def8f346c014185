"""`adapt` and `train`. Torch is imported only once the arguments have been found usable."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from ..images import Input, InputError, ReadOptions, open_images
from ..infer.estimate import Estimate, Verdict
from ..infer.progress import SILENT, Reporter
from ..infer.runs import RECORD, UNFINISHED, Location, Run, open_run
from .job import Job
from .settings import read_config
from .workspace import claim, folder_to_resume, unfinished_job

if TYPE_CHECKING:
    from .methods import MethodFactory


class Options(TypedDict, total=False):
    """What `adapt` and `train` share. One that is left out, or None, comes from `config`, and then from the recipe."""

    out: Location | None
    recipe: str | None
    config: Location | Mapping[str, Any] | None
    backbone: str | None
    backbone_weights: Location | None
    tune: Literal["auto", "head", "all"] | int | None
    image_size: int | None
    steps: int | None
    batch_size: int | None
    epsilon: float | None
    seed: int | None
    device: str
    resume: bool
    overwrite: bool
    options: ReadOptions | None
    reporter: Reporter


_SETTINGS = ("backbone", "tune", "image_size", "steps", "batch_size", "epsilon", "seed")


@dataclass(frozen=True)
class Result:
    """A finished run. The figures are for the target, so a run with no target has none."""

    run: Path
    method: str
    shipped: str
    """What the guard kept: the method's name, or `source-only`."""
    choice: str
    """Which network was trained, and why."""
    verdict: Verdict | None
    lsd: float | None
    estimated_accuracy: Estimate | None
    collapsed: bool | None
    source_only_lsd: float | None
    source_only_estimated_accuracy: Estimate | None
    skipped: int
    """How many images could not be read. `skipped.json` in the run lists them."""
    seconds: float

    @classmethod
    def of(cls, run: Run) -> "Result":
        values = {field.name: run.record["result"].get(field.name) for field in fields(cls)}
        values["run"] = run.folder
        for name in ("estimated_accuracy", "source_only_estimated_accuracy"):
            values[name] = values[name] and Estimate(**values[name])
        return cls(**values)


def adapt(
    source: Input | Sequence[Input] | None = None,
    target: Input | Sequence[Input] | None = None,
    method: "str | MethodFactory | None" = None,
    **options: Unpack[Options],
) -> Result:
    """Train on the labelled `source` and adapt to `target`, whose labels are never read.

    With `resume=True` and no inputs, the interrupted run's own inputs and settings are used.
    """
    if target is None and not (source is None and options.get("resume")):
        raise InputError("No target was given. Pass the unlabelled images to adapt to with --target.")
    return _run(source, target, method, options)


def train(source: Input | Sequence[Input] | None = None, **options: Unpack[Options]) -> Result:
    """Train on the labelled `source` alone."""
    return _run(source, None, None, options)


def _run(
    source: Input | Sequence[Input] | None,
    target: Input | Sequence[Input] | None,
    method: "str | MethodFactory | None",
    options: Options,
) -> Result:
    started = time.monotonic()
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")
    out = Path(location) if (location := options.get("out")) else None
    resume, reporter = options.get("resume", False), options.get("reporter", SILENT)
    interrupted = unfinished_job(out) if resume else None
    if source is not None:
        job = _new_job(source, target, method, options)
    elif interrupted:
        job = _stored_job(interrupted[1], method, options)
    else:
        raise InputError(
            "There is no interrupted run to resume. Name one with --out, or give the whole command again."
            if resume
            else "No source was given. Pass the labelled images, in a folder for each class, with --source."
        )
    if interrupted:
        out, stored = interrupted
        if changed := [name for name, value in job.describe().items() if stored[name] != value]:
            raise InputError(
                f"The run {out} was started with another {' and '.join(changed)}. "
                "Resume it with its own arguments or with none, or leave out --resume."
            )
    elif resume and (finished := _finished(out, job)):
        reporter.note(f"The run {finished.folder} had already finished, so its images were not read again.")
        return Result.of(finished)

    with claim(out, job.describe(), resume=bool(interrupted), overwrite=options.get("overwrite", False)) as workspace:
        from .engine import execute  # takes seconds, in which an interrupted run must already be the latest

        execute(job, workspace, options.get("device", "auto"), reporter, started)
    return Result.of(open_run(workspace.folder))


def _new_job(
    source: Input | Sequence[Input],
    target: Input | Sequence[Input] | None,
    method: "str | MethodFactory | None",
    options: Options,
) -> Job:
    settings = _configured(options)
    settings |= {name: value for name, value in options.items() if name in _SETTINGS and value is not None}
    if method is not None:
        settings["method"] = method if isinstance(method, str) else getattr(method, "__name__", "own")
    if target is None:
        settings["method"] = "source-only"
    reading, weights = options.get("options") or ReadOptions(), options.get("backbone_weights")
    configured = str(settings.pop("recipe", "default"))
    job = Job(
        open_images(source, labels=True, options=reading),
        None if target is None else open_images(target, labels=False, options=reading),
        reading,
        options.get("recipe") or configured,
        settings,
        Path(weights) if weights else None,
        None if isinstance(method, str) else method,
    )
    _ = job.recipe  # refuses bad settings
    return job


def _stored_job(stored: Mapping[str, Any], method: "str | MethodFactory | None", given: Options) -> Job:
    """The interrupted job, with whatever was given again laid over it, so that a difference is noticed."""
    options = given.copy()
    options["recipe"] = given.get("recipe") or stored["recipe"]
    options["config"] = stored["settings"] | _configured(given)
    options["backbone_weights"] = given.get("backbone_weights") or stored["backbone_weights"]
    options["options"] = ReadOptions(**stored["options"])
    return _new_job(stored["source"], stored["target"] or None, method, options)


def _configured(options: Options) -> dict[str, Any]:
    config = options.get("config") or {}
    return dict(config) if isinstance(config, Mapping) else read_config(Path(config))


def _finished(out: Path | None, job: Job) -> Run | None:
    """The run that was to be resumed, if it turns out to have got to its end."""
    folder = folder_to_resume(out)
    if folder and (folder / RECORD).is_file() and (run := open_run(folder)).record["inputs"] == job.describe():
        shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
        return run
    return None
