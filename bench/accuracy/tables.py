"""The tables of docs/benchmarks.md. A figure is given only when every case behind it has been measured."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from statistics import mean
from typing import Any

from uda.infer.label_free.estimate import with_interval
from uda.infer.label_free.pseudo_labels import MOST_IMAGES

from .cases import FROZEN, HALVES, MIXES, OFFICE, OPEN, SMALL, SUITE, Case

Results = dict[tuple[str, str], Any]
Figure = Callable[[Case], float]
SEEDS = (0, 1, 2)
HARMED, GAINED = -0.02, 0.03


def tables(results: Results) -> str:
    sections = []
    for table in (_office, _suite, _verdicts, _small, _estimates, _ranking, _harder):
        with suppress(KeyError):
            header, *rows = table(results)
            sections.append("\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)))
    return "\n\n".join(sections)


def _runs(results: Results, cases: Iterable[Case], kind: str = "auto/0") -> list[Any]:
    return [results[kind, case.name] for case in cases]


def _percent(values: Iterable[float]) -> str:
    return f"{100 * mean(values):.1f}"


def _contenders(results: Results, cases: Sequence[Case]) -> Iterator[tuple[str, Figure, Figure]]:
    """Each one's name, its accuracy, and the accuracy of the source-only model that it is compared with."""

    def complete(kind: str) -> bool:
        return all((kind, case.name) in results for case in cases)

    def ours(kinds: list[str], key: str) -> Figure:
        return lambda case: mean(results[kind, case.name][key] for kind in kinds)

    def skada(method: str) -> Figure:
        return lambda case: results["skada", case.name][method]

    seeds = [kind for seed in SEEDS if complete(kind := f"auto/{seed}")] or ["auto/0"]
    # `adapt` may sample a large source, so the baseline is the stronger model that `train` makes from all of it.
    baseline = ours(["source-free"], "source_only_accuracy")
    yield "source only", baseline, baseline
    yield f"**default**, mean of {len(seeds)} seeds", ours(seeds, "accuracy"), baseline
    yield "no source images", ours(["source-free"], "accuracy"), baseline
    for method in ("srda-g", "daln"):
        if complete(kind := f"{method}/0"):
            yield f"`--method {method}`", ours([kind], "accuracy"), baseline
    if complete("skada"):
        yield from ((f"skada, {method}", skada(method), baseline) for method in results["skada", cases[0].name])


def _office(results: Results) -> Iterator[list[str]]:
    yield ["Office-31", *(f"{case.source[0]}→{case.target[0]}".upper() for case in OFFICE), "Mean"]
    for name, figure, _ in _contenders(results, OFFICE):
        yield [name, *(_percent([figure(case)]) for case in OFFICE), _percent(map(figure, OFFICE))]


def _suite(results: Results) -> Iterator[list[str]]:
    yield ["Shift suite", *MIXES, "Mean", "Harmed, of 40", "Worst change"]
    for name, figure, baseline in _contenders(results, SUITE):
        by_mix = [_percent(figure(case) for case in SUITE if case.mix == mix) for mix in MIXES]
        changes = [figure(case) - baseline(case) for case in SUITE]
        harm = [str(sum(change < HARMED for change in changes)), f"{100 * min(changes):+.1f}"]
        yield [name, *by_mix, _percent(map(figure, SUITE)), *(harm if figure is not baseline else ["", ""])]


def _verdicts(results: Results) -> Iterator[list[str]]:
    yield ["Method/seed", "Harmed", "of those, `improved`", "Gained over 3 points", "of those, `improved`"]
    for kind in (*(f"auto/{seed}" for seed in SEEDS), "source-free", "srda-g/0", "daln/0"):
        with suppress(KeyError):
            runs = [
                (run["accuracy"] - run["source_only_accuracy"], run["verdict"]) for run in _runs(results, SUITE, kind)
            ]
            harmed = [verdict for change, verdict in runs if change < HARMED]
            gained = [verdict for change, verdict in runs if change > GAINED]
            yield [kind, *(str(n) for group in (harmed, gained) for n in (len(group), group.count("improved")))]


def _small(results: Results) -> Iterator[list[str]]:
    yield ["Small images", "Source only", "Default", "Estimated", "Verdict", "Seconds"]
    for case, run in zip(SMALL, _runs(results, SMALL), strict=True):
        figures = (run["source_only_accuracy"], run["accuracy"], run["estimated_accuracy"]["value"])
        yield [
            f"{case.dataset}: {case.name}",
            *(_percent([f]) for f in figures),
            run["verdict"],
            f"{run['seconds']:.0f}",
        ]


def _estimates(results: Results) -> Iterator[list[str]]:
    """The interval's one fitted constant is fitted again for each dataset, on the other datasets alone."""
    runs = {case: results["auto/0", case.name] for case in FROZEN + SMALL}

    def interval(run: Any, own_error: float) -> tuple[bool, float]:
        found = with_interval(run["estimated_accuracy"]["value"], min(run["count"], MOST_IMAGES), own_error)
        return found.low <= run["accuracy"] <= found.high, found.high - found.low

    def fitted_without(dataset: str) -> float:
        others = [run for case, run in runs.items() if case.dataset != dataset]
        return next((k / 100 for k in range(100) if mean(interval(run, k / 100)[0] for run in others) >= 0.9), 1.0)

    refitted = {dataset: fitted_without(dataset) for dataset in dict.fromkeys(case.dataset for case in runs)}
    yield ["Estimate", "Cases", "Mean error", "Held, as shipped", "Width", "Held, dataset left out", "Width"]
    for dataset in (*refitted, "all"):
        chosen = {case: run for case, run in runs.items() if dataset in (case.dataset, "all")}
        pairs = [(run["estimated_accuracy"], run["accuracy"]) for run in chosen.values()]
        shipped = [(e["low"] <= truth <= e["high"], e["high"] - e["low"]) for e, truth in pairs]
        left_out = [interval(run, refitted[case.dataset]) for case, run in chosen.items()]
        figures = [_percent(column) for group in (shipped, left_out) for column in zip(*group, strict=True)]
        yield [dataset, str(len(chosen)), _percent(abs(e["value"] - truth) for e, truth in pairs), *figures]


def _ranking(results: Results) -> Iterator[list[str]]:
    cases = _runs(results, SUITE, "ranking")
    yield ["Choosing among six unguarded models", "Mean points lost", "Most points lost"]
    choices: dict[str, Callable[[list[Any]], Any]] = {
        "first in `score`": lambda models: models[0],
        "lowest LSD": lambda models: min(models, key=lambda model: model["lsd"]),
    }
    for name, choose in choices.items():
        losses = [max(model["accuracy"] for model in models) - choose(models)["accuracy"] for models in cases]
        yield [name, _percent(losses), _percent([max(losses)])]


def _harder(results: Results) -> Iterator[list[str]]:
    yield ["Ten whole pairs", "Source only", "Default", "Harmed", "Estimated"]
    for name, cases in (("the half that was not adapted to", HALVES), ("a fifth in no source class; the rest", OPEN)):
        runs = _runs(results, cases)
        yield [
            name,
            *(_percent(run[key] for run in runs) for key in ("source_only_accuracy", "accuracy")),
            str(sum(run["accuracy"] - run["source_only_accuracy"] < HARMED for run in runs)),
            _percent(run["estimated_accuracy"]["value"] for run in runs),
        ]
