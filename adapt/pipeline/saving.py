"""Writing what a run made into its folder."""

import importlib.metadata
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from uda.adapt.data.domains import Domain
from uda.adapt.pipeline.command_line import command
from uda.adapt.pipeline.guard import Outcome
from uda.adapt.pipeline.initial_model import Start
from uda.adapt.pipeline.job import Job
from uda.adapt.report.run import write_run_report
from uda.adapt.storage.trained import save_weights
from uda.adapt.storage.workspace import write_json
from uda.adapt.training.loop import Trainer
from uda.infer.runs.folder import RECORD, REPORT, RUN_FORMAT, SOURCE_ONLY_WEIGHTS
from uda.progress import Reporter

_LIBRARIES = ("uda-vision", "torch", "timm", "onnx", "numpy", "Pillow")


@dataclass(frozen=True)
class Finished:
    job: Job
    start: Start
    source: Domain | None
    target: Domain | None
    trainer: Trainer
    outcome: Outcome

    def save(self, folder: Path, facts: dict[str, Any], started: float) -> dict[str, Any]:
        """Write every file, and return the content of `run.json`, of which `facts` are a part."""
        job, outcome, trainer = self.job, self.outcome, self.trainer
        sides = [side for side in (self.source, self.target) if side]
        skipped = [{"file": name, "cause": cause} for side in sides for name, cause in side.features.skipped]
        result = {
            "method": job.recipe.method,
            "shipped": outcome.shipped,
            "choice": self.start.choice,
            "verdict": outcome.verdict,
            "skipped": len(skipped),
            "seconds": round(time.monotonic() - started, 1),
        }
        for prefix, figures in (("", outcome.figures), ("source_only_", outcome.source_only_figures)):
            result |= {prefix + name: value for name, value in asdict(figures).items()} if figures else {}
        record = {
            "format": RUN_FORMAT,
            "result": result,
            "command": command(job),
            "inputs": job.describe(),
            "settings": asdict(self.start.recipe),
            "device": trainer.device.type,
            "processes": trainer.processes.size,
            "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
            **facts,
            **self.start.trained(outcome.statistics).save(folder),
        }
        if outcome.source_only:
            save_weights(outcome.source_only.state_dict(), folder / SOURCE_ONLY_WEIGHTS)
        write_json(folder / "history.json", trainer.history)
        write_json(folder / "skipped.json", skipped)
        with trainer.reporter.task("Drawing the report"), _worth_less_than_the_run(trainer.reporter):
            write_run_report(
                folder / REPORT,
                record=record,
                history=trainer.history,
                skipped=skipped,
                before=outcome.source_only,
                after=self.start.network.tail(),
                source=self.source,
                target=self.target,
                device=trainer.device,
                embeddings=outcome.embeddings,
            )
        write_json(folder / RECORD, record)
        return record


@contextmanager
def _worth_less_than_the_run(reporter: Reporter) -> Iterator[None]:
    """The report runs a user's layers and decodes their images again. Its failure must not cost the training."""
    try:
        yield
    except OSError:
        raise  # a full disk, which --resume gets over
    except Exception as error:
        reporter.note(f"The report could not be drawn ({error!r}). The run is saved without it.")
