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
PHOTOS, CPU_STEPS, GPU_STEPS, GPU_COPIES = 100, 25, 2000, 12
BATCH = 32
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

    def adapt(
        self, out: str, *flags: object, source: str = "amazon", target: str = "webcam", device: str = "cpu"
    ) -> Timing:
        folders = ("--source", self.office / source, "--target", self.office / target)
        return self.uda("adapt", *folders, "--out", out, "--overwrite", *flags, device=device)

    def exported(self, backbone: str, precision: str) -> Path:
        file = self.work / f"{backbone}-{precision}.onnx"
        if not (self.work / backbone / "run.json").exists():
            self.adapt(backbone, "--backbone", backbone, source="dslr")
        if not file.exists():
            self.uda("export", "--model", backbone, "--precision", precision, "--out", file, device=None)
        return file


def adapting(bench: Bench) -> Iterator[Row]:
    warm(bench.office / "amazon", bench.office / "webcam")
    baseline = bench.script("baselines/adapt_with_skada", bench.office / "amazon", bench.office / "webcam")
    shutil.rmtree(bench.work / "cache", ignore_errors=True)
    first = bench.adapt(DINO)
    yield Row("`adapt`, amazon→webcam, empty cache", baseline, first)
    yield Row("`adapt` again with another method", first, bench.adapt("again", "--method", "daln"))


def _predicting(bench: Bench, backbone: str, name: str) -> Iterator[Row]:
    images, models = bench.office / "webcam", [bench.exported(backbone, precision) for precision in ("fp32", "int8")]
    warm(images)
    baseline = bench.script("baselines/predict_with_timm", backbone, images, "cpu", BATCH)
    for model, precision in zip(models, ("fp32", "int8"), strict=True):
        ours = bench.uda("predict", images, "--model", model)
        right = mean(Path(row["file"]).parent.name == row["label"] for row in csv.DictReader(io.StringIO(ours.output)))
        yield Row(f"`predict`, {name}, {precision}", baseline, ours, f"{right:.1%} right")


def large_photos(bench: Bench) -> Iterator[Row]:
    photos = bench.work / "photos"
    if not photos.exists():
        bench.script("photos", bench.office / "dslr", photos, PHOTOS)
    warm(photos)
    size = mean(file.stat().st_size for file in photos.iterdir()) / 1e6
    for backbone, name in ((DINO, "DINOv2-S"), (RESNET50, "ResNet-50"), (RESNET18, "ResNet-18")):
        model = bench.exported(backbone, "fp32")
        baseline = bench.script("baselines/predict_with_onnxruntime", model, photos)
        ours = bench.uda("predict", photos, "--model", model)
        yield Row(f"`predict`, {PHOTOS} 12-megapixel JPEGs, {name}, fp32", baseline, ours, f"{size:.1f} MB each")


def one_image(bench: Bench) -> Iterator[Row]:
    image, model = min((bench.office / "webcam").glob("*/*")), bench.exported(DINO, "fp32")
    pairs = [
        (
            bench.script("baselines/predict_with_timm", DINO, image, "cpu", 1),
            bench.uda("predict", image, "--model", model),
        )
        for _ in range(3)
    ]
    baseline, ours = (sorted(side, key=lambda timing: timing.seconds)[1] for side in zip(*pairs, strict=True))
    yield Row("`predict`, one image", baseline, ours, "median of 3")


def _fine_tuning(bench: Bench, backbone: str, source: str, steps: int, device: str) -> Iterator[Row]:
    folders = bench.office / source, bench.office / "webcam"
    warm(*folders)
    baseline = bench.script("baselines/daln_in_pytorch", backbone, *folders, steps, device)
    ours = bench.adapt(
        "tuned", "--recipe", "daln", "--backbone", backbone, "--steps", steps, source=source, device=device
    )
    rates = " and ".join(f"{72 * steps / timing.seconds:.1f}" for timing in (baseline, ours))
    yield Row(f"`daln` recipe, {backbone}, {steps} steps, {device}", baseline, ours, f"{rates} images a second")


def gpu_predicting(bench: Bench) -> Iterator[Row]:
    images = bench.work / "many"
    for number in range(0 if images.exists() else GPU_COPIES):
        shutil.copytree(bench.office / "amazon", images / str(number))
    warm(images)
    model = bench.exported(DINO, "fp16")
    baseline = bench.script("baselines/predict_with_timm", DINO, images, "cuda", 64)
    yield Row(
        "`predict`, DINOv2-S, fp16, cuda", baseline, bench.uda("predict", images, "--model", model, device="cuda")
    )


CPU_ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "adapt": adapting,
    "predict": lambda bench: _predicting(bench, DINO, "DINOv2-S"),
    "resnet": lambda bench: _predicting(bench, RESNET50, "ResNet-50"),
    "photos": large_photos,
    "one-image": one_image,
    "fine-tune": lambda bench: _fine_tuning(bench, RESNET18, "dslr", CPU_STEPS, "cpu"),
}
GPU_ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "gpu-daln": lambda bench: _fine_tuning(bench, RESNET50, "amazon", GPU_STEPS, "cuda"),
    "gpu-predict": gpu_predicting,
}
