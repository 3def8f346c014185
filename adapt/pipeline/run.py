"""One job from its images to its finished run folder."""

from pathlib import Path
from typing import Any

import torch

from uda.adapt.config.own_model import OwnModules
from uda.adapt.data.domains import Domain, enough_of_the_source, summary
from uda.adapt.data.frozen_pass import FrozenPass, weights_digest
from uda.adapt.data.survey import survey
from uda.adapt.hardware.devices import pick_device
from uda.adapt.hardware.process_group import ProcessGroup, join_process_group
from uda.adapt.methods import Setup, find_methods
from uda.adapt.pipeline.guard import Given, fit
from uda.adapt.pipeline.initial_model import given_model, new_network
from uda.adapt.pipeline.job import Job
from uda.adapt.pipeline.saving import Finished
from uda.adapt.storage.trained import Trained
from uda.adapt.storage.workspace import Workspace
from uda.adapt.training.batch_norm import drawn_source
from uda.adapt.training.loop import Trainer
from uda.errors import InputError, RunError
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.runs.folder import EXPORTED, SOURCE_ONLY_EXPORTED, Run
from uda.models.backbones import check_backbone
from uda.models.heads import HEADS
from uda.progress import Reporter


def execute(job: Job, workspace: Workspace, device: str, reporter: Reporter, started: float) -> Run:
    """Under a launcher every process gets the run, and only the leader has written it."""
    processes, chosen = join_process_group(pick_device(device))
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):  # the caller's generators are not ours
        try:
            record = _execute(job, workspace, chosen, processes, reporter, started)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
                raise
            raise RunError("Out of memory. Try a smaller --batch-size or --image-size, or --tune head.") from error
        return processes.broadcast(Run(workspace.folder, record))


def _execute(
    job: Job, workspace: Workspace, device: torch.device, processes: ProcessGroup, reporter: Reporter, started: float
) -> Any:
    asked = job.recipe
    find_methods("auto" if job.own_method else asked.method)
    if asked.backbone != "auto":
        check_backbone(asked.backbone)
    if asked.head not in HEADS:
        raise InputError(f"Unknown head '{asked.head}'. Choose from {', '.join(HEADS)}.")
    found = survey(job.source, "the source", reporter) if job.source else None
    seen = survey(job.target, "the target", reporter) if job.target else None

    trial = Trainer(device, reporter, processes=processes)
    start = new_network(job, found, trial) if found and not job.model else given_model(job, found, reporter)
    recipe, network, classes, model = start.recipe, start.network, start.classes, start.network.tail()
    reporter.note(f"Network: {start.choice}")
    methods = [job.own_method] if job.own_method else find_methods(recipe.method)
    for method in methods:  # one that cannot work here says so before the long part
        method(Setup(recipe, model, len(classes), has_source=bool(found) or not len(model.stages)))

    exports = isinstance(job.model, OwnModules) and not processes.rank
    if exports:  # now, so that modules which do not convert cost no training
        _export(start.trained(None), workspace.scratch / SOURCE_ONLY_EXPORTED, reporter)

    frozen = FrozenPass(network, device, reporter)
    # The guard works on a sample of a large target, so the rest need not go through the backbone.
    most = MOST_IMAGES if recipe.guard else None
    target = Domain.read(seen, "target", most, frozen, processes, reporter) if seen else None
    source = None
    if found:

        def read(most: int | None) -> Domain:
            return Domain.read(found, "source", most, frozen, processes, reporter).with_classes(classes)

        source = enough_of_the_source(read, recipe, len(classes), target, processes)
    for line in summary(source, target):
        reporter.note(line)

    domains = {role: side.features for role, side in (("source", source), ("target", target)) if side}
    fingerprints = {role: domain.fingerprint for role, domain in domains.items()}
    checkpoints = workspace.checkpoints(repr((fingerprints, recipe, weights_digest(network), processes.size)))
    if processes.size > 1:  # the others resume from the leader's checkpoints
        for name, content in processes.broadcast(
            {file.name: file.read_bytes() for file in checkpoints.iterdir()}
        ).items():
            if processes.rank:
                (checkpoints / name).write_bytes(content)
    trainer = Trainer(device, reporter, checkpoints, processes=processes)
    trainer.spread(model, recipe)
    given = Given(None if source else start.statistics) if job.model else None
    if not source and start.statistics and not len(model.stages):
        domains["source"] = drawn_source(start.statistics, classes, recipe.seed)
    outcome = fit(model, recipe, methods, domains.get("source"), domains.get("target"), trainer, given)
    if processes.rank:
        return None

    with workspace.finishing() as folder:
        facts = {"fingerprints": fingerprints, "frozen_precision": frozen.precision if network.frozen else None}
        record = Finished(job, start, source, target, trainer, outcome).save(folder, facts, started)
        if exports:
            _export(start.trained(outcome.statistics), folder / EXPORTED, reporter)
            (workspace.scratch / SOURCE_ONLY_EXPORTED).replace(folder / SOURCE_ONLY_EXPORTED)
    return record


def _export(trained: Trained, path: Path, reporter: Reporter) -> None:
    from uda.adapt.api.export import write_onnx

    trained.network.cpu()
    write_onnx(trained, path, reporter)
