"""The tables of docs/benchmarks.md. A figure is given only when every case behind it has been measured."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import mean
from typing import Any

from .cases import FIELD, FIELD_PAIRS, HALVES, MIXES, OFFICE, SMALL, SUITE, UNRELATED, Case
from .trust import FIELD_GAIN, HARMED, SHIFT_GAIN, change, figures, inside, markdown, percent, side_by_side

Results = dict[tuple[str, str], Any]
Figure = Callable[[Case], float]
SEEDS = (0, 1, 2)


def tables(results: Results) -> str:
    sections = []
    for table in (_trust, _field, _class_mix, _unrelated, _losses, _office, _suite, _large, _small, _halves, _ranking):
        with suppress(KeyError):
            sections.append(markdown(table(results)))
    return "\n\n".join(sections)


def _runs(results: Results, cases: Iterable[Case], kind: str = "auto/0") -> list[Any]:
    return [results[kind, case.name] for case in cases]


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
    for kind, name in (("srda-g", "`--method srda-g`"), ("daln", "`--method daln`"), ("large", "DINOv2-B")):
        if complete(kind):
            yield name, ours([kind], "accuracy"), baseline
    if complete("skada"):
        yield from ((f"skada, {method}", skada(method), baseline) for method in results["skada", cases[0].name])


def _office(results: Results) -> Iterator[list[str]]:
    yield ["Office-31", *(f"{case.source[0]}→{case.target[0]}".upper() for case in OFFICE), "Mean"]
    for name, figure, _ in _contenders(results, OFFICE):
        yield [name, *(percent([figure(case)]) for case in OFFICE), percent(map(figure, OFFICE))]


def _suite(results: Results) -> Iterator[list[str]]:
    yield ["Shift suite", *MIXES, "Mean", "Harmed, of 40", "Worst change"]
    for name, figure, baseline in _contenders(results, SUITE):
        by_mix = [percent(figure(case) for case in SUITE if case.mix == mix) for mix in MIXES]
        changes = [figure(case) - baseline(case) for case in SUITE]
        harm = [str(sum(change < HARMED for change in changes)), f"{100 * min(changes):+.1f}"]
        yield [name, *by_mix, percent(map(figure, SUITE)), *(harm if figure is not baseline else ["", ""])]


def _trust(results: Results) -> Iterator[list[str]]:
    suites = {"Field suite": (FIELD, FIELD_GAIN), "Shift suite": (SUITE, SHIFT_GAIN)}
    return side_by_side("", {name: figures(_runs(results, cases), gain) for name, (cases, gain) in suites.items()})


def _field(results: Results) -> Iterator[list[str]]:
    def cells(run: Any) -> list[str]:
        low, high = (100 * run["estimated_accuracy"][end] for end in ("low", "high"))
        accuracies = f"{100 * run['source_only_accuracy']:.0f} → {100 * run['accuracy']:.0f}"
        return [accuracies, f"{low:.0f} to {high:.0f}{'' if inside(run) else ' ✗'}", run["verdict"]]

    yield ["Pair", "Whole", "Interval", "Verdict", "Dominant", "Interval", "Verdict"]
    for pair in FIELD_PAIRS:
        runs = _runs(results, (pair, replace(pair, mix="dominant")))
        network = " (`small-cnn`)" * any("small-cnn" in run["choice"] for run in runs)
        yield [f"{pair.dataset}: {pair.name}{network}", *(cell for run in runs for cell in cells(run))]


def _class_mix(results: Results) -> Iterator[list[str]]:
    kinds = {"Without": "auto/0", "With `--class-mix`": "class-mix"}
    columns = {name: figures(_runs(results, FIELD_PAIRS, kind), FIELD_GAIN) for name, kind in kinds.items()}
    return side_by_side("The 20 whole field targets", columns)


def _large(results: Results) -> Iterator[list[str]]:
    kinds = {"Default": "auto/0", "DINOv2-B": "large"}
    return side_by_side("Field suite", {n: figures(_runs(results, FIELD, k), FIELD_GAIN) for n, k in kinds.items()})


def _unrelated(results: Results) -> Iterator[list[str]]:
    yield ["Unrelated target", "Estimate", "High end", "Reason"]
    for name in map("→".join, UNRELATED):
        run = results["unrelated", name]
        yield [name, *(percent([run["estimated_accuracy"][key]]) for key in ("value", "high")), run["reason_code"]]


def _losses(results: Results) -> Iterator[list[str]]:
    yield ["Beside the pseudo-labels", "Field suite", "Mean class accuracy", "Shift suite", "Mean LSD"]
    for name, kind in (("no loss", "no-loss"), ("`srda-g+daln`, the default", "auto/0")):
        field, shift = _runs(results, FIELD, kind), _runs(results, SUITE, kind)
        pairs = (field, "accuracy"), (field, "by_class"), (shift, "accuracy")
        accuracies = (percent(run[key] for run in runs) for runs, key in pairs)
        yield [name, *accuracies, f"{mean(run['lsd'] for run in field + shift):.3f}"]


def _small(results: Results) -> Iterator[list[str]]:
    yield ["Small images", "Source only", "Default", "Estimated", "Verdict", "Seconds"]
    for case, run in zip(SMALL, _runs(results, SMALL), strict=True):
        figures = (run["source_only_accuracy"], run["accuracy"], run["estimated_accuracy"]["value"])
        yield [
            f"{case.dataset}: {case.name}",
            *(percent([f]) for f in figures),
            run["verdict"],
            f"{run['seconds']:.0f}",
        ]


def _ranking(results: Results) -> Iterator[list[str]]:
    cases = _runs(results, SUITE, "ranking")
    yield ["Choosing among six unguarded models", "Mean points lost", "Most points lost"]
    choices: dict[str, Callable[[list[Any]], Any]] = {
        "first in `score`": lambda models: models[0],
        "lowest LSD": lambda models: min(models, key=lambda model: model["lsd"]),
    }
    for name, choose in choices.items():
        losses = [max(model["accuracy"] for model in models) - choose(models)["accuracy"] for models in cases]
        yield [name, percent(losses), percent([max(losses)])]


def _halves(results: Results) -> Iterator[list[str]]:
    runs = _runs(results, HALVES)
    yield ["Ten whole pairs of the shift suite", "Source only", "Default", "Harmed"]
    accuracies = (percent(run[key] for run in runs) for key in ("source_only_accuracy", "accuracy"))
    yield ["the half that was not adapted to", *accuracies, str(sum(change(run) < HARMED for run in runs))]
