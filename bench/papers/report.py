"""A study's results as a Markdown table and as a plot."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from scipy.stats import spearmanr

from .lab import Measurement
from .studies import Row, Study
from .suites import Suite

Results = Sequence[tuple[Row, Mapping[str, Measurement | None]]]
"""For each row, its measurement on each pair, by the pair's name."""

_MISSING = "not measured"


def table(study: Study, suite: Suite, results: Results) -> str:
    """Accuracy in per cent, with the published figure in brackets. For curves, how LSD and accuracy go together."""
    pairs = [pair.name for pair in suite.pairs]
    if study.plot == "curves":
        lines = [[f"`{row.method}`", *(_correlation(found[pair]) for pair in pairs)] for row, found in results]
        return _markdown(["Rank correlation", *pairs], lines)
    if suite.epoch_steps:
        lines = [
            [f"`{row.method}`", pair, *_last_and_best(found[pair], suite.published.get(row.method, {}).get(pair))]
            for row, found in results
            for pair in pairs
        ]
        return _markdown(["Method", "Pair", "Epochs", "Last step", "Best epoch"], lines)
    lines = []
    for row, found in results:
        figures = {pair: result.accuracy if result else math.nan for pair, result in found.items()}
        figures["Mean"] = _mean(found.values())
        published = {} if study.plot == "lines" else suite.published.get(row.method, {})
        cells = [_cell(figure, published.get(name)) for name, figure in figures.items()]
        lines.append([f"`{row.method}`", *([row.position] if study.axis else []), *cells])
    if study.axis == "Seed":
        means = [_mean(found[pair] for _, found in results) for pair in pairs]
        lines.append(["", "mean", *(_cell(mean, None) for mean in [*means, statistics.fmean(means)])])
    return _markdown(["Method", *([study.axis] if study.axis else []), *pairs, "Mean"], lines)


def plot(study: Study, results: Results, path: Path) -> None:
    figure = _curves(results) if study.plot == "curves" else _means(study, results)
    figure.suptitle(study.title)
    figure.savefig(path, dpi=120)


def _means(study: Study, results: Results) -> Figure:
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    positions = list(dict.fromkeys(row.position for row, _ in results))
    names = list(dict.fromkeys(row.series for row, _ in results))
    for index, name in enumerate(names):
        places = [positions.index(row.position) for row, _ in results if row.series == name]
        means = [_mean(found.values()) for row, found in results if row.series == name]
        if study.plot == "lines":
            axes.plot(places, means, marker="o", label=name)
        else:
            width = 0.8 / len(names)
            bars = axes.bar([place - 0.4 + (index + 0.5) * width for place in places], means, width, label=name)
            axes.bar_label(bars, fmt="%.1f", fontsize=7)
    axes.set_xticks(range(len(positions)), positions, rotation=0 if study.axis else 30)
    axes.set(xlabel=study.axis, ylabel="Mean accuracy at the last step, %")
    if len(names) > 1:
        axes.legend(loc="lower right")
    return figure


def _curves(results: Results) -> Figure:
    rows, columns = len(results), len(results[0][1])
    figure = Figure((4 * columns, 2.4 * rows + 0.5), layout="constrained")
    for (row, found), panels in zip(results, figure.subplots(rows, columns, squeeze=False), strict=True):
        for (pair, result), axes in zip(found.items(), panels, strict=True):
            axes.set(title=f"{row.method}, {pair}", xlabel="Progress")
            if result and result.curve:
                progress, *values = zip(*result.curve, strict=True)
                for side, label, colour, line in zip(
                    (axes, axes.twinx()), ("Accuracy, %", "LSD"), ("C0", "C1"), values, strict=True
                ):
                    side.plot(progress, line, color=colour)
                    side.set_ylabel(label, color=colour)
    return figure


def _mean(results: Iterable[Measurement | None]) -> float:
    return statistics.fmean(result.accuracy if result else math.nan for result in results)


def _correlation(result: Measurement | None) -> str:
    if not result or len(result.curve) < 3:
        return _MISSING
    _, accuracy, lsd = zip(*result.curve, strict=True)
    return f"{spearmanr(lsd, accuracy).statistic:.2f}" if len(set(accuracy)) > 1 else "undefined"


def _last_and_best(result: Measurement | None, published: float | None) -> list[str]:
    if not result:
        return ["", _MISSING, _cell(math.nan, published)]
    best = max(result.epochs, default=math.nan)
    return [str(len(result.epochs)), _cell(result.accuracy, None), _cell(best, published)]


def _cell(figure: float, published: float | None) -> str:
    ours = _MISSING if math.isnan(figure) else f"{figure:.1f}"
    return ours if published is None else f"{ours} ({published:.1f})"


def _markdown(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    rows = [f"| {' | '.join(cells)} |\n" for cells in (header, *lines)]
    return "".join([rows[0], "|---" * len(header) + "|\n", *rows[1:]])
