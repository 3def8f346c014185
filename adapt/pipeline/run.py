"""One job, from its images to its finished run folder."""

import torch

from uda.adapt.config.own_model import OwnModules
from uda.adapt.data.domains import read_domains
from uda.adapt.data.drawn_source import drawn_source
from uda.adapt.data.empty_frames import empty_frames
from uda.adapt.data.frozen_pass import FrozenPass, weights_digest
from uda.adapt.data.survey import survey
from uda.adapt.hardware.devices import own_generators, pick_device
from uda.adapt.hardware.process_group import join_process_group
from uda.adapt.methods import Setup, find_methods
from uda.adapt.onnx_export.size import too_large
from uda.adapt.pipeline.guard import fit
from uda.adapt.pipeline.initial_model import given_model, new_network
from uda.adapt.pipeline.job import Job
from uda.adapt.pipeline.plan import Plan
from uda.adapt.pipeline.problem import Problem
from uda.adapt.pipeline.saving import Finished
from uda.adapt.storage.record import Run, RunRecord
from uda.adapt.storage.workspace import Workspace
from uda.adapt.training.loop import Trainer
from uda.errors import InputError, RunError
from uda.models.backbones import check_backbone
from uda.models.heads import HEADS
from uda.progress import Reporter


def execute(job: Job, workspace: Workspace, device: str, reporter: Reporter, started: float) -> Run:
    """Under a launcher every process gets the run, and only the main one has written it."""
    processes, chosen = join_process_group(pick_device(device, reporter))
    _check_names(job)
    with own_generators(chosen):  # the caller's are not ours
        try:
            record = _execute(job, workspace, Trainer(chosen, reporter, processes=processes), started)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
                raise
            raise RunError("Out of memory. Try a smaller --batch-size or --image-size, or --tune head.") from error
    folder, record = processes.broadcast((workspace.folder, record))
    assert record
    return Run(folder, record)


def _execute(job: Job, workspace: Workspace, trainer: Trainer, started: float) -> RunRecord | None:
    reporter, processes = trainer.reporter, trainer.processes
    found = survey(job.source, "the source", reporter) if job.source else None
    seen = survey(job.target, "the target", reporter) if job.target else None
    told = survey(job.labels, "the labels", reporter) if job.labels else None
    if job.model and seen:
        start = given_model(job, found, seen, told, reporter)
    else:
        assert found
        start = new_network(job, found, seen, told, trainer)
    recipe, network, hints, model = start.recipe, start.network, start.hints, start.network.tail()
    reporter.note(f"Network: {start.choice}")
    if refusal := too_large(network):
        reporter.note(refusal)

    methods = [job.own_method] if job.own_method else find_methods(recipe.method)
    plan = Plan.of(
        recipe,
        methods,
        given=bool(job.model),
        has_source=bool(found),
        hinted=bool(job.labels or job.unknown),
        specialised=start.specialised,
    )
    stored = None if found else start.statistics
    drawn = drawn_source(stored, hints.classes, recipe.seed) if stored and start.draws_source else None
    for method in methods:  # one that cannot work here says so before the long part
        method(Setup(recipe, model, model.count_classes(), has_source=bool(found or drawn)))
    if isinstance(job.model, OwnModules):
        from uda.adapt.storage.onnx_file import check_convertible

        check_convertible(start.trained(None), reporter)

    frozen = FrozenPass(network, trainer.device, reporter)
    seen = seen.led_by(hints.labels, told) if seen and hints.labels else seen
    source, target = read_domains(found, seen, recipe, start.source_classes, frozen, processes, reporter)
    fingerprints = {role: one.features.fingerprint for role, one in (("source", source), ("target", target)) if one}
    trainer = trainer.saving_to(
        workspace.checkpoints(repr((fingerprints, recipe, hints, weights_digest(network), processes.size)))
    )
    trainer.spread(model, recipe)

    labelled, unlabelled = source.features if source else drawn, target.features if target else None
    problem = Problem(plan, model, labelled, unlabelled, trainer, hints, stored, start.unadapted, empty_frames(frozen))
    outcome = fit(problem)
    if processes.rank:
        return None
    with workspace.finishing() as folder:
        return Finished(job, start, source, target, problem, outcome).save(folder, fingerprints, frozen, started)


def _check_names(job: Job) -> None:
    """Those that only torch's side knows, before any image is read."""
    recipe = job.recipe
    find_methods("auto" if job.own_method else recipe.method)
    if recipe.backbone != "auto":
        check_backbone(recipe.backbone)
    if recipe.head not in HEADS:
        raise InputError(f"Unknown head '{recipe.head}'. Choose from {', '.join(HEADS)}.")
