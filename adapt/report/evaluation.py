"""The report of `evaluate`. It needs no torch, and holds no images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from uda.adapt.report import charts
from uda.adapt.report.markup import Html, joined, name, tag
from uda.adapt.report.page import (
    Tone,
    banner,
    change,
    counted,
    note,
    panels,
    section,
    skipped_files,
    table,
    tile,
    tiles,
    write_page,
)
from uda.infer.metrics.evaluation import CONFIDENT, Evaluation
from uda.infer.metrics.paired import Comparison
from uda.infer.runs.folder import nearby

_MISTAKES = 10


def write_evaluation_report(path: Path, result: Evaluation, data: Sequence[str]) -> None:
    subject = joined("uda evaluate · ", name(result.model), " on ", name(", ".join(map(nearby, data)) or "a dataset"))
    headline = f"Accuracy {result.accuracy:.1%} on {counted(result.count, 'image')}"
    explanation = f"95% interval: {result.accuracy_low:.1%} to {result.accuracy_high:.1%}."
    if result.unlabelled:
        explanation += f" Left out for having no label: {counted(result.unlabelled, 'row')}."
    parts = [banner(subject, headline, explanation, "plain"), tiles(_figures(result))]
    if result.comparison:
        parts.append(_comparison(result.comparison, result.accuracy))
    elif result.no_comparison:
        parts.append(section("Did adapting help?", result.no_comparison))
    parts += [_by_class(result), _confusion(result), skipped_files(result.skipped, "the output of --json")]
    write_page(path, f"uda: {headline}", *parts)


def _figures(result: Evaluation) -> Iterator[Html]:
    held = f"The data holds {len(result.class_count):,} of the model's {len(result.classes):,} classes"
    yield tile("Mean class accuracy", f"{result.mean_class_accuracy:.1%}", held)
    determinacy = "none" if result.determinacy is None else f"{result.determinacy:.1%}"
    yield tile("Determinacy", determinacy, f"Right predictions that have a probability of {CONFIDENT} or more")
    rare = len(result.rare_classes)
    which = "the class" if rare == 1 else f"the {rare:,} classes"
    yield tile("Diversity", f"{result.diversity:.1%}", f"Accuracy on {which} with the fewest images")


def _comparison(paired: Comparison, accuracy: float) -> Html:
    tone: Tone = "doubt" if not paired.significant else "good" if paired.difference > 0 else "bad"
    interval = f"95% interval: {100 * paired.difference_low:+.1f} to {100 * paired.difference_high:+.1f}"
    accuracies = change(f"{paired.source_only_accuracy:.1%}", f"{paired.adapted_accuracy:.1%}")
    figures = [
        tile("Accuracy", accuracies, "Source-only, then adapted"),
        tile("Difference", f"{100 * paired.difference:+.1f} points", interval),
        tile("Fixed and broken", f"{paired.fixed:,} and {paired.broken:,}", f"McNemar's exact test: {paired.p_text}"),
    ]
    caveat = note(
        "This holds for the whole target if these images are a random sample of it. ", paired.rounding(accuracy)
    )
    return section(
        "Did adapting help?", "", tag("p", paired.conclusion, kind=f"finding {tone}"), tiles(figures), caveat
    )


def _by_class(result: Evaluation) -> Html:
    shown = result.weakest_classes()[: charts.MOST_CLASSES]
    accuracies = np.array([result.class_accuracy[label] for label in shown])
    texts = [f"{result.class_accuracy[label]:.0%} of {result.class_count[label]:,}" for label in shown]
    explanation = "Weakest first, each with its number of images."
    if len(shown) < len(result.class_accuracy):
        explanation += f" These are {len(shown)} of {len(result.class_accuracy):,}; --json gives them all."
    return section("Accuracy by class", explanation, charts.bars(shown, {"source": accuracies}, texts, 1))


def _confusion(result: Evaluation) -> Html:
    index, mistakes = {label: place for place, label in enumerate(result.classes)}, result.mistakes()
    weights = np.zeros(len(index))
    for cell in result.confusion:  # mistakes decide which classes are shown, and images only break ties
        weight = cell.count if cell.label != cell.predicted else cell.count / (result.count + 1)
        weights[[index[cell.label], index[cell.predicted]]] += weight
    shown = {result.classes[place]: row for row, place in enumerate(p for p in charts.largest(weights) if weights[p])}
    counts = np.zeros((len(shown), len(shown)), np.int64)
    for cell in result.confusion:
        if cell.label in shown and cell.predicted in shown:
            counts[shown[cell.label], shown[cell.predicted]] = cell.count
    totals = np.array([result.class_count.get(label, 1) for label in shown])
    drawn = charts.matrix(list(shown), counts, counts / totals[:, None], "{:,}".format)
    figures = [("Labels down, predictions across", drawn)]
    if mistakes:
        rows = [(cell.label, cell.predicted, f"{cell.count:,}") for cell in mistakes[:_MISTAKES]]
        figures.append(("The commonest mistakes", table(["Label", "Predicted", "Images"], rows)))
    explanation = "The shade is the share of the label's images."
    if len(shown) < np.count_nonzero(weights):
        explanation += f" The {len(shown)} classes in the most mistakes are shown; --json gives every cell."
    return section("Confusion matrix", explanation, panels(figures))
