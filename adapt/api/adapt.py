"""`adapt` and `train`. Torch is imported only once the arguments have been found usable."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

from uda.adapt.api.defaults import Inputs
from uda.adapt.config.own_model import Model, OwnModel, OwnWeights
from uda.adapt.config.recipes import find_recipe
from uda.adapt.config.settings import SOURCE_ONLY, read_config
from uda.adapt.hardware.launcher import is_main_process
from uda.adapt.pipeline.job import FLAGS, Job
from uda.adapt.storage.record import Inputs as StoredInputs
from uda.adapt.storage.record import Run, Summary, open_run
from uda.adapt.storage.workspace import aside, claim, folder_to_resume, unfinished_job
from uda.errors import InputError
from uda.images import ReadOptions, open_images
from uda.infer.runs.folder import RECORD, UNFINISHED, Location, is_latest, is_model_file
from uda.progress import SILENT, Reporter

if TYPE_CHECKING:
    from uda.adapt.methods import MethodFactory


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


class AdaptOptions(Options, total=False):
    """What only `adapt` takes: all that is known about the target."""

    class_mix: str | Mapping[str, float] | None
    labels: Inputs | None
    new_classes: Sequence[str]
    unknown: bool


_OF_THE_NETWORK = ("backbone", "image_size", "crop_fraction", "head")


@dataclass(frozen=True, kw_only=True)
class Result(Summary):
    """A finished run."""

    run: Path

    @classmethod
    def of(cls, run: Run) -> "Result":
        return cls(run=run.folder, **vars(run.record.result))


def adapt(
    source: Inputs | None = None,
    target: Inputs | None = None,
    method: "str | MethodFactory | None" = None,
    *,
    model: Model | None = None,
    **options: Unpack[AdaptOptions],
) -> Result:
    """Train on the labelled `source` and adapt to `target`, whose labels are never read.

    With a `model`, which is a run folder or the user's own classifier, start from that, and `source` may be left out.
    With `resume=True` and no inputs, the interrupted run's own inputs and settings are used.
    """
    if target is None and not (source is None and options.get("resume")):
        raise InputError("No target was given. Pass the unlabelled images to adapt to with --target.")
    if source is None and model is None and target is not None:
        raise InputError(
            "No source was given. Pass the labelled images, in a folder for each class, with --source; "
            "or a trained model, with --model or --weights."
        )
    return _run(source, target, method, model, options)


def train(source: Inputs | None = None, **options: Unpack[Options]) -> Result:
    """Train on the labelled `source` alone."""
    return _run(source, None, None, None, cast(AdaptOptions, options))


def _run(
    source: Inputs | None,
    target: Inputs | None,
    method: "str | MethodFactory | None",
    model: Model | None,
    options: AdaptOptions,
) -> Result:
    started = time.monotonic()
    if unexpected := options.keys() - AdaptOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unexpected))}")
    out = Path(location) if (location := options.get("out")) else None
    resume, reporter = options.get("resume", False), options.get("reporter", SILENT) if is_main_process() else SILENT
    interrupted = unfinished_job(out) if resume else None
    if interrupted and isinstance(model, str | os.PathLike) and is_latest(model):
        model = str(interrupted[1].model)  # the latest run is by now the interrupted one itself
    if source is not None or target is not None:
        job = _new_job(source, target, method, model, options)
    elif interrupted:
        job = _stored_job(interrupted[1], method, model, options)
    else:
        raise InputError(
            "There is no interrupted run to resume. Name one with --out, or give the whole command again."
            if resume
            else "No source was given. Pass the labelled images, in a folder for each class, with --source."
        )
    if interrupted:
        out, stored = interrupted
        if changed := [name for name, value in vars(job.describe()).items() if vars(stored)[name] != value]:
            raise InputError(
                f"The run {out} was started with another {' and '.join(changed)}. "
                "Resume it with its own arguments or with none, or leave out --resume."
            )
    elif resume and (finished := _finished(out, job)):
        reporter.note(f"The run {finished.folder} had already finished, so its images were not read again.")
        return Result.of(finished)

    overwrite = options.get("overwrite", False)
    place = claim(out, job.describe(), resume=bool(interrupted), overwrite=overwrite) if is_main_process() else aside()
    with place as workspace:
        # Importing torch takes seconds, in which an interrupted run must already be the latest.
        from uda.adapt.pipeline.run import execute

        run = execute(job, workspace, options.get("device", "auto"), reporter, started)
    from uda.adapt.hardware.process_group import barrier

    barrier()  # another process may go on to use the run, which is whole only now
    return Result.of(run)


def _new_job(
    source: Inputs | None,
    target: Inputs | None,
    method: "str | MethodFactory | None",
    model: Model | None,
    options: AdaptOptions,
) -> Job:
    settings = _configured(options)
    settings |= {name: value for name, value in options.items() if name in FLAGS and value is not None}
    if method is not None:
        settings["method"] = method if isinstance(method, str) else getattr(method, "__name__", "own")
    if target is None:
        settings["method"] = SOURCE_ONLY
    reading, weights = options.get("options") or ReadOptions(), options.get("backbone_weights")
    fixed = [name for name in _OF_THE_NETWORK if name in settings] + ["backbone_weights"] * bool(weights)
    if model is not None and fixed:
        raise InputError(f"The model to adapt has its own {fixed[0].replace('_', ' ')}, so that cannot be set too.")
    reporter = options.get("reporter", SILENT) if is_main_process() else SILENT
    labels, mix, new = options.get("labels") or None, options.get("class_mix"), options.get("new_classes", ())
    hinted = labels is not None or mix is not None or new or options.get("unknown")
    if hinted and (target is None or settings.get("guard") is False):
        raise InputError("--labels, --new-class, --class-mix and --unknown need a --target, and the guard.")
    configured = str(settings.pop("recipe", "default"))
    recipe = options.get("recipe") or configured
    if hinted and not find_recipe(recipe).guard:  # they work through its pseudo-labels
        settings["guard"] = True
    job = Job(
        None if source is None else open_images(source, labels=True, options=reading, reporter=reporter),
        None if target is None else open_images(target, labels=False, options=reading, reporter=reporter),
        reading,
        recipe,
        settings,
        Path(weights) if weights else None,
        None if isinstance(method, str) else method,
        model if model is None or isinstance(model, OwnModel) else _run_folder(model),
        None if labels is None else open_images(labels, labels=True, options=reading, reporter=reporter),
        (new,) if isinstance(new, str) else tuple(new),
        mix if isinstance(mix, str | None) else {str(name): float(share) for name, share in mix.items()},
        options.get("unknown", False),
        _in_memory(source=source, target=target, labels=labels, method=method, model=model),
    )
    _ = job.recipe  # refuses bad settings
    return job


def _in_memory(**arguments: object) -> tuple[str, ...]:
    def named(value: object) -> bool:
        several = isinstance(value, list | tuple) and all(map(named, value))
        return several or isinstance(value, str | os.PathLike | OwnWeights | None)

    return tuple(name for name, value in arguments.items() if not named(value))


def _run_folder(model: Location) -> Path:
    if is_model_file(model):
        raise InputError(
            f"{model} is a file, and --model adapts a run folder. "
            "For a classifier of your own, pass --backbone, --weights and --classes."
        )
    return open_run(model).folder


def _stored_job(
    stored: StoredInputs, method: "str | MethodFactory | None", model: Model | None, given: AdaptOptions
) -> Job:
    """The interrupted job, with whatever was given again laid over it, so that a difference is noticed."""
    if lost := [name for name in stored.in_memory if name not in _in_memory(method=method, model=model)]:
        raise InputError(
            f"The interrupted run's {lost[0]} was a Python object, which only you can pass again. "
            "Repeat the whole call, with resume=True."
        )
    options = given.copy()
    options["recipe"] = given.get("recipe") or stored.recipe
    options["config"] = stored.settings | _configured(given)
    options["backbone_weights"] = given.get("backbone_weights") or stored.backbone_weights
    options["options"] = stored.options
    options["labels"] = given.get("labels") or stored.labels
    options["new_classes"] = given.get("new_classes") or stored.new_classes
    options["class_mix"] = given.get("class_mix") or stored.class_mix
    options["unknown"] = given.get("unknown") or stored.unknown
    model = model or (OwnWeights(**stored.model) if isinstance(stored.model, dict) else stored.model)
    return _new_job(stored.source or None, stored.target or None, method, model, options)


def _configured(options: Options) -> dict[str, Any]:
    config = options.get("config") or {}
    return dict(config) if isinstance(config, Mapping) else read_config(Path(config))


def _finished(out: Path | None, job: Job) -> Run | None:
    """The run that was to be resumed, if it turns out to have got to its end.

    Nothing says that objects in memory are the ones that it was given, so a job with any is done again.
    """
    folder = None if job.in_memory else folder_to_resume(out)
    if folder and (folder / RECORD).is_file() and (run := open_run(folder)).record.inputs == job.describe():
        shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
        return run
    return None
