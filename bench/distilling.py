"""Adapt and distil on half of each target, and measure the teacher and its student on the other half."""

import argparse
import hashlib
import shutil
import time
from contextlib import chdir
from pathlib import Path

from uda.adapt import adapt, distil, evaluate
from uda.errors import RunError
from uda.infer.runs.exports import FILES

PAIRS = [
    "office31/amazon/webcam",
    "pacs/photo/art",
    "lego/render_studio/real_photo",
    "waste/web/trashnet",
    "fruit/studio/supermarket",
    "aerial/rsscn7/eurosat",
]
COLUMNS = ["Pair", "Student", "Seconds", "`speedup`", "`agreement`", "Expected loss"]
COLUMNS += ["Teacher", "Student in fp32", "In int8", "Lost", "`calibration_error`"]


def halves(domain: Path, out: Path) -> tuple[Path, Path]:
    """Every other image, in the order of their content hashes."""
    files = sorted(domain.glob("*/*"), key=lambda file: hashlib.sha256(file.read_bytes()).digest())
    sides = out / "taught", out / "other"
    for place, file in enumerate(files):
        (folder := sides[place % 2] / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.name)
    return sides


def row(data: Path, pair: str, max_loss: float) -> tuple[list[str], str]:
    """The table's cells, and why there is no student if there is none."""
    name, source, target = pair.split("/")
    folder, label = Path(f"{name}-{target}"), f"{name}: {source} → {target}"
    half, other = halves(data / name / target, folder)
    teacher = adapt(data / name / source, half, out=folder / "teacher", overwrite=True).run
    before, started = 100 * evaluate(other, teacher).accuracy, time.monotonic()
    shutil.rmtree(folder / "student", ignore_errors=True)
    try:
        student = distil(teacher, max_loss=max_loss, out=folder / "student")
    except RunError as refusal:
        cells = [label, "none", f"{time.monotonic() - started:.0f}", "", "", "", f"{before:.1f}", "", "", "", ""]
        return cells, f"{label}: {refusal}"
    found = {kind: evaluate(other, student.run / FILES[kind]) for kind in ("fp32", "int8")}
    served = found["int8" if student.exported.name == FILES["int8"] else "fp32"]
    figures = [student.speedup, 100 * student.agreement, 100 * student.expected_loss, before]
    figures += [*(100 * one.accuracy for one in found.values()), before - 100 * served.accuracy]
    cells = [label, f"{student.backbone}, {student.image_size} px", f"{student.seconds:.0f}"]
    return [*cells, *(f"{figure:.1f}" for figure in figures), f"{served.calibration_error:.2f}"], ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.distilling", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds <set>/<domain>/<class>/<image>")
    parser.add_argument("--pairs", nargs="+", metavar="SET/SOURCE/TARGET", default=PAIRS)
    parser.add_argument("--max-loss", type=float, default=0.02)
    parser.add_argument("--work", type=Path, default=Path("build/distilling"), help="gets <set>-<target>/student")
    options = parser.parse_args()

    data, refusals = options.data.absolute(), []
    options.work.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
    with chdir(options.work):
        for pair in options.pairs:
            cells, refusal = row(data, pair, options.max_loss)
            print(f"| {' | '.join(cells)} |", flush=True)
            refusals += [refusal] if refusal else []
    print("", *refusals, sep="\n")


if __name__ == "__main__":
    main()
