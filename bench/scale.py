"""How the time and peak memory of `uda adapt` and `uda predict` grow with the number of images."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from .speed.process import UDA, Timing, timed, warm

SIDE, CLASSES, FOLDER = 16, 10, 10_000


def draw(folder: Path, count: int, seed: int, *, labelled: bool) -> None:
    """Distinct noisy copies of ten patterns."""
    patterns = np.random.default_rng(0).integers(64, 192, (CLASSES, 4, 4, 3)).repeat(4, axis=1).repeat(4, axis=2)
    random = np.random.default_rng(seed)
    for number in range(count):
        place = folder / str(number % CLASSES) if labelled else folder
        place.mkdir(parents=True, exist_ok=True)
        pixels = patterns[number % CLASSES] + random.integers(-60, 60, (SIDE, SIDE, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(place / f"{number}.png", compress_level=1)


def measured(folder: Path, line: str) -> Timing:
    return timed(UDA, *line.split(), cwd=folder)


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        draw(root / "source", 1000, 1, labelled=True)
        # Each input holds the one before it: 10,000 images, then 20,000, 100,000 and 200,000.
        nested = {200_000: root / "all"}
        for count in (100_000, 20_000, 10_000):
            nested[count] = nested[min(nested)] / "first"
        for part in range(200_000 // FOLDER):
            smallest = min(count for count in nested if count > part * FOLDER)
            draw(nested[smallest] / str(part), FOLDER, 2 + part, labelled=False)

        warm(root)

        adapt = f"adapt --source source --backbone small-cnn --image-size {SIDE} --steps 120 --target"
        rows = [
            ("adapt", count, measured(root, f"{adapt} {nested[count].relative_to(root)}"))
            for count in (10_000, 100_000)
        ]
        measured(root, "export --out model.onnx")
        for count in (20_000, 200_000):
            line = f"predict --model model.onnx --out labels.csv {nested[count].relative_to(root)}"
            rows.append(("predict", count, measured(root, line)))
    print("| Command | Images | Seconds | Peak MB |\n|---|---|---|---|")
    for command, count, timing in rows:
        print(f"| `{command}` | {count:,} | {timing.seconds:.1f} | {timing.megabytes:.0f} |")


if __name__ == "__main__":
    main()
