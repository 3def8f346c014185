"""Run what is missing from the results file, then print the tables."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from .candidates import rank_candidates
from .cases import FIELD, FIELD_PAIRS, FROZEN, HALVES, OFFICE, SMALL, SUITE, UNRELATED, Case
from .features import labelled
from .measure import NoLoss, measure, measure_unrelated, measure_without_source
from .peers import skada_accuracies
from .plot import plot
from .tables import SEEDS, tables

ADAPTED: dict[str, dict[str, tuple[list[Case], dict[str, Any]]]] = {
    "field": {"auto/0": (FIELD, {})},
    "default": {"auto/0": (FROZEN, {})},
    "class-mix": {"class-mix": (FIELD_PAIRS, {"class_mix": True})},
    "no-loss": {"no-loss": (FIELD + SUITE, {"method": NoLoss})},
    "seeds": {f"auto/{seed}": (FROZEN, {"seed": seed}) for seed in SEEDS[1:]},
    "methods": {method: (SUITE, {"method": method}) for method in ("srda-g", "daln")},
    "small": {"auto/0": (SMALL, {})},
    "halves": {"auto/0": (HALVES, {})},
    "large": {"large": (OFFICE + FIELD, {"backbone": "vit_base_patch14_dinov2.lvd142m"})},
}
"""For each part, the kinds of run in it, with their cases and their options."""
PARTS = (*ADAPTED, "unrelated", "source-free", "ranking", "skada")


def work(part: str, data: Path) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    def on_features(function: Callable[..., Any], case: Case) -> Any:
        source, target, _ = case.inputs(data, data)
        return function(labelled(source), labelled(target))

    if part == "ranking":
        yield from ((part, case.name, partial(on_features, rank_candidates, case)) for case in SUITE)
    elif part == "skada":
        yield from ((part, case.name, partial(on_features, skada_accuracies, case)) for case in FROZEN)
    elif part == "unrelated":
        yield from ((part, f"{a}→{b}", partial(measure_unrelated, data / a, data / b)) for a, b in UNRELATED)
    elif part == "source-free":
        with tempfile.TemporaryDirectory() as runs:
            yield from ((part, case.name, partial(measure_without_source, case, data, Path(runs))) for case in FROZEN)
    else:
        for kind, (cases, options) in ADAPTED[part].items():
            yield from ((kind, case.name, partial(measure, case, data, **options)) for case in cases)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds <set>/<domain>/<class>/<image>")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="what to run; none only prints")
    parser.add_argument("--results", type=Path, default=Path("build/accuracy.jsonl"))
    parser.add_argument("--plot", type=Path, help="write LSD and the estimate against accuracy to this image file")
    options = parser.parse_args()

    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a+", encoding="utf-8") as file:
        file.seek(0)
        results = {(kind, case): value for kind, case, value in map(json.loads, file)}
        for kind, case, run in (item for part in options.parts for item in work(part, options.data.absolute())):
            if (kind, case) not in results:
                print(kind, case, file=sys.stderr)
                results[kind, case] = run()
                print(json.dumps([kind, case, results[kind, case]]), file=file, flush=True)
    print(tables(results))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
