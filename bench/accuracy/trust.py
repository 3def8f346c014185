"""What a suite of runs shows about harm, verdicts and estimates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import mean
from typing import Any

HARMED = -0.02
FIELD_GAIN, SHIFT_GAIN = 0.05, 0.03
Runs = Sequence[Mapping[str, Any]]


def percent(values: Iterable[float]) -> str:
    return f"{100 * mean(values):.1f}"


def change(run: Mapping[str, Any]) -> float:
    return run["accuracy"] - run["source_only_accuracy"]


def inside(run: Mapping[str, Any]) -> bool:
    return run["estimated_accuracy"]["low"] <= run["accuracy"] <= run["estimated_accuracy"]["high"]


def figures(runs: Runs, gain: float) -> dict[str, str]:
    harmed = [run["verdict"] for run in runs if change(run) < HARMED]
    gained = [run["verdict"] for run in runs if change(run) > gain]
    estimates = [run["estimated_accuracy"] for run in runs]
    return {
        "Source only": percent(run["source_only_accuracy"] for run in runs),
        "Accuracy": percent(run["accuracy"] for run in runs),
        "Mean class accuracy": percent(run["by_class"] for run in runs),
        "Harmed": str(len(harmed)),
        "... and called `improved`": str(harmed.count("improved")),
        "Worst change": f"{100 * min(map(change, runs)):+.1f}",
        "Large gains called `improved`": f"{gained.count('improved')} of {len(gained)}",
        "Truth inside the interval": f"{sum(map(inside, runs))} of {len(runs)}",
        "Its mean width": percent(estimate["high"] - estimate["low"] for estimate in estimates),
        "Mean error of the estimate": percent(abs(r["estimated_accuracy"]["value"] - r["accuracy"]) for r in runs),
    }


def side_by_side(title: str, columns: Mapping[str, Mapping[str, str]]) -> Iterator[list[str]]:
    yield [title, *columns]
    for name in next(iter(columns.values())):
        yield [name, *(column[name] for column in columns.values())]


def markdown(rows: Iterable[Sequence[str]]) -> str:
    header, *rest = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rest))
