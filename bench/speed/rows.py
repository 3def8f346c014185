"""Each comparison: a baseline and then uda, one straight after the other, on the same images."""

import csv
import io
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from .process import UDA, Timing, timed, warm

DINO, RESNET50, RESNET18 = "vit_small_patch14_dinov2.lvd142m", "resnet50.tv_in1k", "resnet18.a1_in1k"
STEPS = 25
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Row:
    name: str
    baseline: Timing
    ours: Timing
    remark: str = ""


@dataclass(frozen=True)
class Bench:
    office: Path
    work: Path
    """Keeps the runs and the exported files, which are made once and not timed."""

    def uda(self, *arguments: object, device: str | None = "cpu") -> Timing:
        flags = ("--device", device) if device else ()
        return timed(UDA, *arguments, *flags, cwd=self.work, env={"UDA_CACHE": str(self.work / "cache")})

    def script(self, name: str, *arguments: object) -> Timing:
        return timed(sys.executable, _HERE / f"{name}.py", *arguments, cwd=self.work)

    def tuned(self, backbone: str) -> list[str]:
        """The batch size and thread count that suit a timm baseline best on this machine."""
        if not (file := self.work / f"{backbone}.txt").exists():
            file.write_text(self.script("baselines/tune_timm", backbone).output)
            print(f"{backbone}: batch size and threads {file.read_text()}", end="", file=sys.stderr)
        return file.read_text().split()

    def adapt(self, out: str, *flags: object, source: str = "amazon", target: str = "webcam") -> Timing:
        folders = ("--source", self.office / source, "--target", self.office / target)
        return self.uda("adapt", *folders, "--out", out, "--overwrite", *flags)

    def exported(self, backbone: str, precision: str) -> Path:
        file = self.work / f"{backbone}-{precision}.onnx"
        if not (self.work / backbone / "run.json").exists():
            self.adapt(backbone, "--backbone", backbone, source="dslr")
        if not file.exists():
            self.uda("export", "--model", backbone, "--precision", precision, "--out", file, device=None)
        return file


def adapting(bench: Bench) -> Iterator[Row]:
    warm(*(folders := (bench.office / "amazon", bench.office / "webcam")))
    baseline = bench.script("baselines/adapt_with_skada", *folders, *bench.tuned(DINO))
    shutil.rmtree(bench.work / "cache", ignore_errors=True)
    first = bench.adapt(DINO)
    yield Row("`adapt`, amazon→webcam, empty cache", baseline, first)
    yield Row("`adapt` again with another method", first, bench.adapt("again", "--method", "daln"))


def _predicting(bench: Bench, backbone: str, name: str) -> Iterator[Row]:
    images, models = bench.office / "webcam", [bench.exported(backbone, precision) for precision in ("fp32", "int8")]
    warm(images)
    baseline = bench.script("baselines/predict_with_timm", backbone, images, *bench.tuned(backbone))
    for model, precision in zip(models, ("fp32", "int8"), strict=True):
        ours = bench.uda("predict", images, "--model", model)
        right = mean(Path(row["file"]).parent.name == row["label"] for row in _predictions(ours))
        yield Row(f"`predict`, {name}, {precision}", baseline, ours, f"{right:.1%} right")


def on_a_run(bench: Bench) -> Iterator[Row]:
    """Against the only other way to those answers: the run's fp32 export."""
    images, model = bench.office / "webcam", bench.exported(DINO, "fp32")
    exported, ours = (bench.uda("predict", images, "--model", one) for one in (model, DINO))
    pairs = zip(*(_predictions(timing) for timing in (exported, ours)), strict=True)
    same = mean(one["label"] == other["label"] for one, other in pairs)
    yield Row("`predict` on a run, over its target", exported, ours, f"{same:.1%} of the labels are the same")
    yield Row("`evaluate` on a run, over its target", exported, bench.uda("evaluate", images, "--model", DINO))


def students(bench: Bench) -> Iterator[Row]:
    """Those that `python -m bench.distilling` has left beside this benchmark's folder."""
    images, runs = bench.office / "amazon", sorted(bench.work.parent.glob("distilling/*/student"))
    warm(images)
    if runs:
        baseline = bench.script("baselines/predict_with_timm", DINO, images, *bench.tuned(DINO))
    for run in runs:
        yield Row(
            f"`predict` amazon, the student of {run.parent.name}",
            baseline,
            bench.uda("predict", images, "--model", run),
        )


def _predictions(timing: Timing) -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(timing.output))


def one_image(bench: Bench) -> Iterator[Row]:
    image, model = min((bench.office / "webcam").glob("*/*")), bench.exported(DINO, "fp32")
    pairs = [
        (
            bench.script("baselines/predict_with_timm", DINO, image, 1, bench.tuned(DINO)[1]),
            bench.uda("predict", image, "--model", model),
        )
        for _ in range(3)
    ]
    baseline, ours = (sorted(side, key=lambda timing: timing.seconds)[1] for side in zip(*pairs, strict=True))
    yield Row("`predict`, one image", baseline, ours, "median of 3")


def fine_tuning(bench: Bench) -> Iterator[Row]:
    folders = bench.office / "dslr", bench.office / "webcam"
    warm(*folders)
    baseline = bench.script("baselines/daln_in_pytorch", RESNET18, *folders, STEPS)
    ours = bench.adapt("tuned", "--recipe", "daln", "--backbone", RESNET18, "--steps", STEPS, source="dslr")
    rates = " and ".join(f"{72 * STEPS / timing.seconds:.1f}" for timing in (baseline, ours))
    yield Row(f"`daln` recipe, {RESNET18}, {STEPS} steps", baseline, ours, f"{rates} images a second")


ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "adapt": adapting,
    "predict": lambda bench: _predicting(bench, DINO, "DINOv2-S"),
    "resnet": lambda bench: _predicting(bench, RESNET50, "ResNet-50"),
    "run": on_a_run,
    "students": students,
    "one-image": one_image,
    "fine-tune": fine_tuning,
}
