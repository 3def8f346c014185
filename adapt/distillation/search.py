"""From a teacher to the first student on the ladder that is good enough."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from uda.adapt.config.settings import Recipe
from uda.adapt.data.empty_frames import empty_frames
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.data.survey import Survey, survey
from uda.adapt.distillation.files import Files
from uda.adapt.distillation.graduate import finished, missed_classes
from uda.adapt.distillation.held_out import HeldOut, held_out
from uda.adapt.distillation.ladder import ladder
from uda.adapt.distillation.lessons import TARGET_IMAGES, prepare
from uda.adapt.distillation.student import taught
from uda.adapt.distillation.teacher import Teacher
from uda.adapt.distillation.timing import Runnable, speedup
from uda.adapt.hardware.devices import own_generators, pick_device
from uda.adapt.pipeline.backbone_choice import describe
from uda.adapt.pipeline.decision import Reason
from uda.adapt.pipeline.guard import Outcome
from uda.adapt.pipeline.hints import Hints
from uda.adapt.pipeline.initial_model import Start
from uda.adapt.pipeline.job import Job
from uda.adapt.pipeline.plan import Plan
from uda.adapt.pipeline.problem import Problem
from uda.adapt.pipeline.saving import Finished
from uda.adapt.storage.record import Run, RunRecord
from uda.adapt.training.loop import Trainer
from uda.errors import InputError, RunError
from uda.images import Resize
from uda.models.architecture import Architecture
from uda.models.network import Network
from uda.progress import Reporter

_LEAST_SPEEDUP, _FEWEST_SCENES = 1.5, 20


class Rejected(Exception):
    """Why a rung gave no student."""


@dataclass(frozen=True)
class Student:
    run: Finished
    frozen: FrozenPass
    files: Files
    trial: HeldOut

    def save(self, folder: Path, command: str, started: float) -> RunRecord:
        sides = {"source": self.run.source, "target": self.run.target}
        fingerprints = {role: side.features.fingerprint for role, side in sides.items() if side}
        self.files.save(folder)
        return replace(self.run, command_line=command).save(folder, fingerprints, self.frozen, started)


def find_student(run: Run, job: Job, max_loss: float, device: str, reporter: Reporter) -> Student:
    """Or a `RunError`, which says what each rung came to."""
    assert job.target
    backbone, trainer = job.settings.get("backbone"), Trainer(pick_device(device, reporter), reporter)
    rungs = ladder(backbone, job.settings.get("image_size"))
    with own_generators(trainer.device):
        seen = survey(job.target, "the target", reporter)
        own_target = bool(job.target.locations) and job.target.locations == run.record.inputs.target
        teacher = Teacher.of(run, seen.sample(TARGET_IMAGES), trainer, own_target=own_target)
        if (scenes := int(teacher.scenes.max()) + 1) < _FEWEST_SCENES:
            raise InputError(
                f"Checking a student takes {_FEWEST_SCENES} or more different target images, and there are {scenes}. "
                "Give more with --target: they need no labels."
            )
        classes, labels = teacher.metadata.classes, run.record.taught if teacher.metadata.taught else {}
        hashed = {bytes.fromhex(digest): classes.index(name) for digest, name in labels.items()}
        hints = Hints(classes, teacher.metadata.unknown, taught=hashed)
        found = survey(job.source, "the source", reporter) if job.source else None
        return Search(job, teacher, hints, found, seen, max_loss, bool(backbone), trainer).climb(rungs)


@dataclass(frozen=True)
class Search:
    job: Job
    teacher: Teacher
    hints: Hints
    source: Survey | None
    target: Survey
    max_loss: float
    chosen: bool
    """Whether the user named the backbone. It then ships however slow it is, and even if only in fp32."""
    trainer: Trainer

    def climb(self, rungs: Sequence[Recipe]) -> Student:
        reporter, lines = self.trainer.reporter, []
        for recipe in rungs:
            reporter.note(f"Trying {describe(recipe)}.")
            try:
                return self._try(recipe)
            except Rejected as rejection:
                reporter.note(f"Not kept: {rejection}.")
                lines.append(f"  {describe(recipe)}: {rejection}")
        refusal = f"No student is within --max-loss {self.max_loss:g} and worth having, so nothing was written."
        advice = "Keep the teacher, or try more target images, a larger --max-loss or another --image-size."
        raise RunError("\n".join([refusal, *lines, advice]))

    def _try(self, recipe: Recipe) -> Student:
        teacher, trainer, network = self.teacher, replace(self.trainer, history={}), self._network(recipe)
        resize, frozen = network.architecture.resize, FrozenPass(network, trainer.device, trainer.reporter)
        if not self.chosen:
            on_cpu = FrozenPass(network, torch.device("cpu"), trainer.reporter)
            if (ratio := speedup(teacher.runnable, Runnable(on_cpu.compute, resize.size))) < _LEAST_SPEEDUP:
                raise Rejected(f"it would be only {ratio:.1f} times as fast as the teacher")
        lessons, source, target = prepare(teacher, self.target, self.source, resize, frozen, trainer)
        trial = held_out(network.tail(), lessons, recipe, teacher, self.max_loss, trainer)
        if trial.loss > self.max_loss:
            raise Rejected(
                f"it would lose {100 * trial.loss:.2f} points of accuracy, and agrees on {trial.agreement:.0%}"
            )

        model, plan = taught(network.tail(), lessons, recipe, trainer), Plan.of(recipe, [])
        problem = Problem(plan, model, None, target.features, trainer, self.hints, empty=empty_frames(frozen))
        student, start = finished(problem, trial), Start(recipe, network, self.hints, f"{describe(recipe)}.")
        network.take(student.model.snapshot())
        network.cpu()
        files = Files.of(start.trained(student.statistics), self.target.images, teacher.runnable, trainer.reporter)
        if not (files.holds_in_int8 or self.chosen):
            raise Rejected("it does not hold in int8")
        reason = Reason("distilled", None, " ".join(self._findings(trial, files)).replace("{", "{{").replace("}", "}}"))
        run = Finished(self.job, start, source, target, problem, Outcome(student, reason, None))
        return Student(run, frozen, files, trial)

    def _network(self, recipe: Recipe) -> Network:
        assert recipe.image_size and recipe.tune != "auto"
        torch.manual_seed(recipe.seed)
        resize = Resize(recipe.image_size, depth=self.teacher.metadata.resize.depth)
        architecture = Architecture(recipe.backbone, recipe.head, resize, recipe.tune)
        try:
            return Network(architecture, len(self.hints.classes), pretrained=True, weights=self.job.backbone_weights)
        except RunError as error:  # with no network, another rung's weights may be on the disk
            if self.chosen:
                raise
            raise Rejected(str(error).split("\n")[0].rstrip(".")) from error

    def _findings(self, trial: HeldOut, files: Files) -> Iterator[str]:
        yield f"On {len(trial.rows):,} held-out target images it agrees with its teacher on {trial.agreement:.1%},"
        yield f"and is expected to lose {100 * trial.loss:.1f} points of accuracy (± {100 * trial.error:.1f})."
        yield f"In {files.served} it is {files.speedup:.1f} times as fast."
        yield from missed_classes(trial)
