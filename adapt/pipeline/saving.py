"""Writing what a run made into its folder."""

import importlib.metadata
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from uda.adapt.config.own_model import OwnModules
from uda.adapt.data.domains import Domain
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.pipeline.calibrating import taught_statistics
from uda.adapt.pipeline.command_line import command
from uda.adapt.pipeline.guard import Outcome
from uda.adapt.pipeline.initial_model import Start
from uda.adapt.pipeline.job import Job
from uda.adapt.pipeline.problem import Problem
from uda.adapt.pipeline.summary import with_figures
from uda.adapt.report.run import write_run_report
from uda.adapt.storage.answering import answer, close_calls
from uda.adapt.storage.record import RunRecord, Summary, baseline_name
from uda.adapt.storage.trained import save_weights
from uda.adapt.storage.workspace import write_json
from uda.infer.runs.answers import save_answers
from uda.infer.runs.folder import (
    EXPORTED,
    RECORD,
    REPORT,
    SOURCE_ONLY_EXPORTED,
    SOURCE_ONLY_STATISTICS,
    SOURCE_ONLY_WEIGHTS,
)
from uda.progress import Reporter

_LIBRARIES = ("uda-vision", "torch", "timm", "onnx", "numpy", "Pillow")


@dataclass(frozen=True)
class Finished:
    job: Job
    start: Start
    source: Domain | None
    target: Domain | None
    problem: Problem
    outcome: Outcome
    command_line: str | None = None
    """What repeats the run, if that is neither `adapt` nor `train`."""

    def save(self, folder: Path, fingerprints: dict[str, str], frozen: FrozenPass, started: float) -> RunRecord:
        """Write every file, and return the content of `run.json`."""
        start, trainer, shipped, before = (
            self.start,
            self.problem.trainer,
            self.outcome.shipped,
            self.outcome.source_only,
        )
        hints, statistics = start.hints, taught_statistics(self.problem, shipped)
        start.network.take(shipped.model)
        domains = [domain for domain in (self.source, self.target) if domain]
        skipped = [entry for domain in domains for entry in domain.features.skipped]
        record = RunRecord(
            result=self._summary(len(skipped), round(time.monotonic() - started, 1)),
            command=self.command_line or command(self.job),
            inputs=self.job.describe(),
            settings=start.recipe,
            device=trainer.device.type,
            processes=trainer.processes.size,
            versions={name: importlib.metadata.version(name) for name in _LIBRARIES},
            fingerprints=fingerprints,
            frozen_precision=frozen.precision_used if start.network.frozen else None,
            classes=hints.classes,
            architecture=start.network.architecture,
            statistics=bool(statistics),
            unknown=hints.unknown,
            taught={digest.hex(): hints.classes[label] for digest, label in sorted(hints.taught.items())},
        )
        start.trained(statistics).save(folder)
        if before:
            save_weights(before.model.state_dict(), folder / SOURCE_ONLY_WEIGHTS)
        if before and before.statistics:
            (folder / SOURCE_ONLY_STATISTICS).write_bytes(before.statistics.to_bytes())
        self._save_answers(folder, frozen.rounds)
        write_json(folder / "history.json", trainer.history)
        write_json(folder / "skipped.json", [{"file": name, "cause": cause} for name, cause in skipped])
        with trainer.reporter.task("Drawing the report"), _worth_less_than_the_run(trainer.reporter):
            models = {key: one for key, one in (("before", before), ("after", shipped)) if one}
            write_run_report(
                folder / REPORT,
                record=record,
                history=trainer.history,
                skipped=skipped,
                before=before.model if before else None,
                after=shipped.model,
                source=self.source,
                target=self.target,
                device=trainer.device,
                embeddings={key: one.on_target.outputs.embedding for key, one in models.items() if one.on_target},
            )
        if isinstance(self.job.model, OwnModules):  # nothing but the user's code can rebuild them
            from uda.adapt.storage.onnx_file import write_onnx

            for candidate, name in ((before, SOURCE_ONLY_EXPORTED), (shipped, EXPORTED)):
                if candidate:
                    start.network.take(candidate.model)
                    start.network.cpu()
                    write_onnx(start.trained(candidate.statistics), folder / name, trainer.reporter)
        write_json(folder / RECORD, asdict(record))
        return record

    def _save_answers(self, folder: Path, rounded: bool) -> None:
        shipped, before, trainer = self.outcome.shipped, self.outcome.source_only, self.problem.trainer
        if not (shipped.on_target and self.target):
            return
        # Read out again, since its confidence was calibrated after it was judged.
        outputs = self.problem.outputs(shipped.model, torch.from_numpy(shipped.on_target.outputs.embedding))
        earlier = before.on_target.predictions.copy() if before and before.on_target else None
        trained, digests = self.start.trained(None), self.problem.judged_target.ordered_digests
        kept = self.target.survey.kept
        close = [row for row in close_calls(outputs.probabilities) if rounded and digests[row] in kept]
        samples, source_only = [kept[digests[row]] for row in close], before.model if before else None
        answers = answer(samples, trained, source_only, trainer.device, trainer.reporter) if close else ()
        for row, (record, both) in zip(close, answers, strict=True):
            if record.outputs and record.digest == digests[row]:  # the file may have changed since it was read
                for name, values in outputs.named().items():
                    values[row] = record.outputs.named()[name]
                if both and earlier is not None:
                    earlier[row] = both.before
        save_answers(folder, trained.metadata, digests, outputs, earlier)

    def _summary(self, skipped: int, seconds: float) -> Summary:
        outcome, baseline = self.outcome, baseline_name(bool(self.job.model))
        summary = Summary(
            method=self.job.recipe.method,
            shipped=outcome.shipped.name,
            choice=self.start.choice,
            verdict=outcome.reason.verdict,
            reason=outcome.reason.sentence.format(baseline=baseline),
            reason_code=outcome.reason.code,
            skipped=skipped,
            unread=dict(sum((side.unread for side in (self.job.source, self.job.target) if side), Counter[str]())),
            seconds=seconds,
        )
        return with_figures(summary, self.problem, outcome)


@contextmanager
def _worth_less_than_the_run(reporter: Reporter) -> Iterator[None]:
    """The report runs a user's layers and decodes their images again. Its failure must not cost the training."""
    try:
        yield
    except OSError:
        raise  # a full disk, which --resume gets over
    except Exception as error:
        reporter.note(f"The report could not be drawn ({error!r}). The run is saved without it.")
