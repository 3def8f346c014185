"""The benchmark's cases."""

import csv
import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

MIXES = ("whole", "skew", "part", "small")


@dataclass(frozen=True)
class Case:
    dataset: str
    source: str
    target: str
    mix: str = "whole"
    test: str | None = None
    """The domain that accuracy is measured on, where that is not the target."""

    @property
    def name(self) -> str:
        return f"{self.source}→{self.target}" + ("" if self.mix == "whole" else f"-{self.mix}")

    def inputs(self, data: Path, scratch: Path) -> tuple[Path, Path, Path]:
        """The source, the target, and the labelled images to measure on."""
        root = data / self.dataset
        source, target = root / self.source, root / self.target
        if self.mix == "half":
            files = _shuffled(target)
            return source, _manifest(files[::2], scratch / "seen.csv"), _manifest(files[1::2], scratch / "unseen.csv")
        if self.mix != "whole":
            target = root / f"{self.target}-{self.mix}"
        return source, target, root / self.test if self.test else target


def rough_mix(target: Path) -> dict[str, float]:
    """The true class shares, rounded to 5%."""
    counts = {folder.name: len(list(folder.iterdir())) for folder in target.iterdir()}
    return {name: 5 * round(20 * count / sum(counts.values())) for name, count in counts.items()}


def _shuffled(domain: Path) -> list[Path]:
    files = sorted(domain.absolute().glob("*/*"))
    random.Random(0).shuffle(files)
    return files


def _manifest(files: Iterable[Path], path: Path) -> Path:
    with path.open("w", newline="", encoding="utf-8") as manifest:
        csv.writer(manifest).writerows([("file", "label"), *((file, file.parent.name) for file in files)])
    return path


OFFICE = [Case("office31", *pair) for pair in permutations(("amazon", "dslr", "webcam"), 2)]
PAIRS = [case for case in OFFICE if "amazon" in (case.source, case.target)]
PAIRS += [Case("pacs", *pair) for pair in permutations(("art", "photo", "sketch"), 2)]
SUITE = [replace(case, mix=mix) for case in PAIRS for mix in MIXES]
FROZEN = SUITE + [case for case in OFFICE if case not in SUITE]
HALVES = [replace(case, mix="half") for case in PAIRS]
SMALL = [
    Case("signs", "synthetic", "real"),
    Case("digits", "mnist-train", "usps-train", test="usps-test"),
    Case("digits", "usps-train", "mnist-train", test="mnist-test"),
]

_BOTH_WAYS = [
    ("solar_cells", "mono", "poly"),
    ("waste", "web", "trashnet"),
    ("blood_cells", "bccd", "tecom"),
    ("thermal", "day", "night"),
    ("aerial", "rsscn7", "eurosat"),
    ("fruit", "studio", "supermarket"),
    ("parking", "pklot_ufpr05", "overhead_lot"),
    ("traffic_signs", "belgium", "germany"),
]
FIELD_PAIRS = [
    *(
        Case("lego", f"render_{one}", f"real_{other}")
        for other in ("photo", "conveyor")
        for one in ("studio", "blender")
    ),
    *(Case(name, *pair) for name, *domains in _BOTH_WAYS for pair in permutations(domains)),
]
FIELD = [replace(case, mix=mix) for case in FIELD_PAIRS for mix in ("whole", "dominant")]
UNRELATED = [
    ("pacs/photo", "office31/webcam"),
    ("pacs/art", "office31/amazon"),
    ("office31/amazon", "pacs/sketch"),
    ("lego/render_studio", "fruit/supermarket"),
    ("solar_cells/mono", "waste/trashnet"),
    ("fruit/studio", "aerial/eurosat"),
]
"""A source, and a target that shows none of its classes."""
