"""Unknown classes and confidence, beside the source-only model's largest probability. Labels are only for measuring."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import permutations
from operator import getitem
from pathlib import Path
from statistics import harmonic_mean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda.adapt import Trained, adapt, train
from uda.images import open_images
from uda.infer.metrics.confidence import calibration_error

from .cases import FIELD, FROZEN, OFFICE, SUITE, Case, _manifest, _shuffled

THRESHOLDS = np.linspace(0, 1, 51)
PACS = [Case("pacs", *pair) for pair in permutations(("art", "photo", "sketch"), 2)]
WHOLE_FIELD = [case for case in FIELD if case.mix == "whole"]
_OFFICE_TARGET = [*range(10), *range(20, 31)]
SPLITS = {
    "universal": (OFFICE, slice(20), _OFFICE_TARGET),
    "open": (OFFICE, slice(10), _OFFICE_TARGET),
    "pacs": (PACS, slice(5), None),
    "closed": (OFFICE, None, None),
    "source-free": (OFFICE, slice(20), _OFFICE_TARGET),
    "field-withheld": (
        [case for case in WHOLE_FIELD if case.dataset not in ("solar_cells", "parking")],
        slice(-1),
        None,
    ),
    "field-closed": (WHOLE_FIELD, None, None),
}
"""The pairs, and which classes, in alphabetical order, the source and the target hold. None is all."""
PARTS = (*SPLITS, "confidence")
_FOREIGN_PER_DOMAIN = 20


@dataclass(frozen=True)
class Answers:
    """A model's, for labelled images. A label that it lacks is -1, and so is its answer `unknown`."""

    labels: NDArray[Any]
    predicted: NDArray[Any]
    confidence: NDArray[Any]

    @classmethod
    def of(cls, run: Path, images: Path, *, baseline: bool = False) -> "Answers":
        model = Trained.load(run, source_only=baseline)
        named = model.metadata.classes[: -1 if model.metadata.unknown else None]
        rows = []
        for record in model.records(open_images(images, labels=True)):
            assert record.outputs
            if record.digest not in model.metadata.taught:
                chances = record.outputs.probabilities
                label = named.index(record.label) if record.label in named else -1
                predicted = chances.argmax() if chances.argmax() < len(named) else -1
                rows.append((label, predicted, chances.max() if baseline else record.outputs.confidence))
        return cls(*map(np.array, zip(*rows, strict=True)))

    def score(self, threshold: float = 0.0) -> float:
        """The H-score or, where nothing is unknown, the accuracy. An answer under the `threshold` is unknown."""
        right = np.where(self.confidence < threshold, -1, self.predicted) == self.labels
        if self.labels.min() >= 0:
            return float(right.mean())
        unknown, *known = (float(right[self.labels == label].mean()) for label in np.unique(self.labels))
        return harmonic_mean([unknown, float(np.mean(known))])


def with_unknown(case: Case, data: Path, split: str) -> dict[str, Any]:
    _, in_source, in_target = SPLITS[split]
    source, target, _ = case.inputs(data, Path())
    source, target = _of_classes(source, in_source, "source.csv"), _of_classes(target, in_target, "target.csv")
    if split == "source-free":
        result = adapt(target=target, model=train(source).run, unknown=True)
    else:
        result = adapt(source, target, unknown=True, tune="head")
    ours, baseline = (Answers.of(result.run, target, baseline=flag) for flag in (False, True))
    estimate = result.estimated_accuracy
    assert estimate
    return {
        "uda": ours.score(),
        "baseline": [baseline.score(level) for level in THRESHOLDS],
        "share": result.unknown_share,
        "inside": bool(estimate.low <= (ours.predicted == ours.labels).mean() <= estimate.high),
    }


def without_flag(case: Case, data: Path) -> dict[str, Any]:
    source, target, _ = case.inputs(data, Path())
    result = adapt(source, target)
    sets = _foreign(data, case.dataset) if case.mix == "whole" else {}
    return _confidences(result.run, target, sets) | {"suggested": bool(result.unknown_share)}


def _confidences(run: Path, target: Path, foreign: dict[str, Path]) -> dict[str, Any]:
    def figures(baseline: bool) -> dict[str, float]:
        own = Answers.of(run, target, baseline=baseline)
        low = {kind: Answers.of(run, images, baseline=baseline).confidence < 0.5 for kind, images in foreign.items()}
        return {kind: float(part.mean()) for kind, part in low.items()} | {
            "accuracy": own.score(),
            "own": float((own.confidence >= 0.5).mean()),
            "error": calibration_error(own.confidence, own.predicted == own.labels),
        }

    return {"uda": figures(False), "baseline": figures(True)}


def _of_classes(domain: Path, places: slice | list[int] | None, name: str) -> Path:
    if places is None:
        return domain
    kept = set(np.sort([folder.name for folder in domain.iterdir()])[places])
    return _manifest((file for file in _shuffled(domain) if file.parent.name in kept), Path(name))


def _foreign(data: Path, but: str) -> dict[str, Path]:
    """Blank frames, noise, and images of the other sets. The frames are not those that a run is taught with."""
    random, made = np.random.default_rng(1), {kind: Path(kind, "none") for kind in ("blank", "noise")}
    frames = {
        "blank": [np.full((240, 320, 3), random.integers(0, 256, channels)) for channels in (1, 3) * 8],
        "noise": [random.integers(0, 256, (side, side, 3)) for side in range(48, 448, 25)],
    }
    for kind, folder in made.items():
        folder.mkdir(parents=True)
        for number, frame in enumerate(frames[kind]):
            Image.fromarray(frame.astype(np.uint8)).save(folder / f"{number}.png")
    domains = sorted({data / c.dataset / c.target for c in (*FROZEN, *FIELD) if c.dataset != but})
    others = (file for domain in domains for file in _shuffled(domain)[:_FOREIGN_PER_DOMAIN])
    return {kind: folder.parent for kind, folder in made.items()} | {"other": _manifest(others, Path("other.csv"))}


def work(part: str, data: Path) -> Iterator[tuple[Case, Callable[[], dict[str, Any]]]]:
    if part in SPLITS:
        return ((case, partial(with_unknown, case, data, part)) for case in SPLITS[part][0])
    return ((case, partial(without_flag, case, data)) for case in FROZEN)


def table(results: dict[tuple[str, str], Any]) -> str:
    """A row is given only when every case behind it has been measured."""

    def of(part: str, cases: Sequence[Case], *keys: str) -> NDArray[Any]:
        return np.array([reduce(getitem, keys, results[part, f"{case.dataset}/{case.name}"]) for case in cases])

    def split(part: str, key: str) -> NDArray[Any]:
        return of(part, SPLITS[part][0], key)

    def h_score(part: str) -> tuple[float, float]:
        return 100 * split(part, "uda").mean(), 100 * split(part, "baseline").mean(axis=0).max()

    def cost() -> tuple[float, float]:
        """The baseline pays at the threshold that suits it best when there is something to find."""
        level, closed = split("universal", "baseline").mean(axis=0).argmax(), split("closed", "baseline").mean(axis=0)
        ours = of("confidence", OFFICE, "uda", "accuracy").mean() - split("closed", "uda").mean()
        return 100 * ours, 100 * (closed[0] - closed[level])

    def both(part: str, cases: Sequence[Case], key: str, scale: float = 100) -> list[float]:
        return [scale * of(part, cases, model, key).mean() for model in ("uda", "baseline")]

    whole = OFFICE + PACS
    rows: dict[str, Callable[[], Sequence[float]]] = {
        "H-score, Office-31: 10 classes shared, 10 source only, 11 target only": partial(h_score, "universal"),
        "The same with no source images": partial(h_score, "source-free"),
        "H-score, Office-31: a source of the 10 shared classes": partial(h_score, "open"),
        "H-score, PACS: the last two classes unknown": partial(h_score, "pacs"),
        "H-score, 16 field pairs: the last class unknown": partial(h_score, "field-withheld"),
        "Points that `--unknown` costs on Office-31 when nothing is unknown": cost,
        "% called unknown on 20 field pairs when nothing is": lambda: [100 * split("field-closed", "share").mean()],
        "% of those runs whose interval holds the accuracy": lambda: [
            100 * np.concatenate([split(part, "inside") for part in SPLITS]).mean()
        ],
        "% of the shift suite where the flag is wrongly suggested": lambda: [
            100 * of("confidence", SUITE, "suggested").mean()
        ],
        "% of blank frames with confidence under 0.5": partial(both, "confidence", whole, "blank"),
        "% of noise": partial(both, "confidence", whole, "noise"),
        "% of other sets' images": partial(both, "confidence", whole, "other"),
        "% of the target's own images with 0.5 or more": partial(both, "confidence", whole, "own"),
        "Calibration error, shift suite": partial(both, "confidence", SUITE, "error", 1),
    }
    lines = ["| | uda | Largest probability |", "|---|---|---|"]
    for name, row in rows.items():
        with suppress(KeyError):
            cells = [f"{value:.{3 if name.startswith('Calibration') else 1}f}" for value in row()]
            lines.append(f"| {name} | {' | '.join([*cells, ''][:2])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.open_set", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds <set>/<domain>/<class>/<image>")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="what to run; none only prints")
    parser.add_argument("--results", type=Path, default=Path("build/open-set.jsonl"))
    parser.add_argument("--shard", default="1/1", help="such as 2/4; processes may share one results file")
    options = parser.parse_args()
    number, total = map(int, options.shard.split("/"))
    options.results.parent.mkdir(parents=True, exist_ok=True)

    with options.results.open("a+", encoding="utf-8") as file:

        def done() -> dict[tuple[str, str], Any]:
            file.seek(0)
            return {(part, name): value for part, name, value in map(json.loads, file)}

        jobs = [(part, *job) for part in options.parts for job in work(part, options.data.absolute())]
        for part, case, run in jobs[number - 1 :: total]:
            if (part, name := f"{case.dataset}/{case.name}") not in done():
                print(part, name, file=sys.stderr)
                with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                    print(json.dumps([part, name, run()]), file=file, flush=True)
        print(table(done()))


if __name__ == "__main__":
    main()
