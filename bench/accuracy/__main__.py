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
from .cases import FROZEN, HALVES, OPEN, SMALL, SUITE, Case
from .features import labelled
from .measure import measure, measure_without_source
from .peers import skada_accuracies
from .plot import plot
from .tables import SEEDS, tables

PARTS = ("default", "source-free", "small", "methods", "harder", "ranking", "skada", "seeds")
Work = tuple[str, Case, Callable[[], Any]]


def work(part: str, data: Path) -> Iterator[Work]:
    def adapted(cases: list[Case], method: str = "auto", seed: int = 0) -> Iterator[Work]:
        return ((f"{method}/{seed}", case, partial(measure, case, data, method, seed)) for case in cases)

    def on_features(function: Callable[..., Any], case: Case) -> Any:
        source, target, _ = case.inputs(data, data)
        return function(labelled(source), labelled(target))

    if part == "ranking":
        yield from ((part, case, partial(on_features, rank_candidates, case)) for case in SUITE)
    elif part == "skada":
        yield from ((part, case, partial(on_features, skada_accuracies, case)) for case in FROZEN)
    elif part == "methods":
        yield from (*adapted(SUITE, "srda-g"), *adapted(SUITE, "daln"))
    elif part == "source-free":
        with tempfile.TemporaryDirectory() as runs:
            yield from ((part, case, partial(measure_without_source, case, data, Path(runs))) for case in FROZEN)
    elif part == "seeds":
        yield from (item for seed in SEEDS[1:] for item in adapted(FROZEN, seed=seed))
    else:
        yield from adapted({"default": FROZEN, "small": SMALL, "harder": HALVES + OPEN}[part])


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
            if (kind, case.name) not in results:
                print(kind, case.name, file=sys.stderr)
                results[kind, case.name] = run()
                print(json.dumps([kind, case.name, results[kind, case.name]]), file=file, flush=True)
    print(tables(results))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
