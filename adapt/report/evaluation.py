"""The report of `evaluate`. It needs no torch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath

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
from uda.images import ImageSet, Resize, Sample, ordered_map
from uda.infer.metrics import wording
from uda.infer.metrics.evaluation import Evaluation, Outcome
from uda.infer.metrics.paired import Comparison
from uda.infer.runs.folder import nearby
from uda.infer.stream import Record, load

_PAIRS, _IMAGES_OF_A_PAIR = 30, 8


def write_evaluation_report(
    path: Path, result: Evaluation, images: ImageSet, resize: Resize, *, overwrite: bool = False
) -> None:
    """`images` are read once more, for the pictures of the mistakes."""
    data = ", ".join(map(nearby, images.locations)) or "a dataset"
    subject = joined("uda evaluate · ", name(result.used or result.model), " on ", name(data))
    headline = f"Accuracy {result.accuracy:.1%} on {counted(result.count, 'image')}"
    interval = f"95% interval: {result.accuracy_low:.1%} to {result.accuracy_high:.1%}."
    parts = [
        banner(subject, headline, " ".join([interval, *wording.caveats(result)]), "plain"),
        tiles(_figures(result)),
    ]
    if result.comparison:
        parts.append(_comparison(result.comparison, result.accuracy))
    elif result.no_comparison:
        parts.append(section("Did adapting help?", result.no_comparison))
    parts += [_coverage(result), _mistakes(result, images, resize), _by_class(result)]
    parts.append(skipped_files(result.skipped, "the output of --json") if result.skipped else Html())
    write_page(path, f"uda: {headline}", *parts, overwrite=overwrite)


def _figures(result: Evaluation) -> Iterator[Html]:
    yield tile("Mean class accuracy", f"{result.mean_class_accuracy:.1%}", "Every class counts alike, however rare")
    if result.h_score is not None:
        yield tile("H-score", f"{result.h_score:.1%}", "High only if known and unknown images are both told right")
    yield tile("Mean confidence", f"{result.mean_confidence:.1%}", "It should be close to the accuracy")
    gap = "The usual gap between confidence and accuracy. Few images inflate it"
    yield tile("Calibration error", f"{result.calibration_error:.3f}", gap)


def _comparison(paired: Comparison, accuracy: float) -> Html:
    tone: Tone = "bad" if paired.harmful else "good" if paired.significant else "doubt"
    interval = f"95% interval: {100 * paired.difference_low:+.1f} to {100 * paired.difference_high:+.1f}"
    accuracies = change(f"{paired.source_only_accuracy:.1%}", f"{paired.adapted_accuracy:.1%}")
    figures = [
        tile("Accuracy", accuracies, "Before adapting, and after"),
        tile("Difference", f"{100 * paired.difference:+.1f} points", interval),
        tile("Fixed and broken", f"{paired.fixed:,} and {paired.broken:,}", f"McNemar's exact test: {paired.p_text}"),
    ]
    caveat = note(
        "This holds for the whole target if these images are a random sample of it. ", paired.rounding(accuracy)
    )
    return section(
        "Did adapting help?", "", tag("p", paired.conclusion, kind=f"finding {tone}"), tiles(figures), caveat
    )


def _coverage(result: Evaluation) -> Html:
    explanation = (
        "With --min-confidence, uda predict leaves doubtful images for a person. Each threshold was chosen on these "
        "images, so on new ones expect less: the last column is the low end of a 95% interval."
    )
    rows = table(wording.COVERAGE_HEADERS, wording.coverage_rows(result), figures=True)
    return section("How much can be automated?", explanation, rows)


def _by_class(result: Evaluation) -> Html:
    shown = result.weakest_classes()[: charts.MOST_CLASSES]
    explanation = (
        "Recall is the share of a class's images that were given that class. "
        "Precision is the share of the images given a class that belong to it."
    )
    if len(result.classes) > len(shown) == charts.MOST_CLASSES:
        explanation += f" Only the {len(shown)} weakest classes are shown; --json gives them all."
    rows = table(("Class", *wording.CLASS_HEADERS), (wording.class_row(result, label) for label in shown), figures=True)
    figures = [
        ("Weakest first", rows),
        ("Labels down, predictions across, shaded by share of the row", _matrix(result)),
    ]
    return section("By class", explanation, panels(figures))


def _matrix(result: Evaluation) -> Html:
    index = {label: place for place, label in enumerate(result.classes)}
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
    return charts.matrix(list(shown), counts, counts / totals[:, None], "{:,}".format)


def _mistakes(result: Evaluation, images: ImageSet, resize: Resize) -> Html:
    if not (cells := result.mistakes()):
        return section("Mistakes", "None.")
    by_pair: defaultdict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for one in result.mistaken:
        by_pair[one.label, one.predicted].append(one)
    shown = {cell: by_pair[cell.label, cell.predicted][:_IMAGES_OF_A_PAIR] for cell in cells[:_PAIRS]}
    pictures = _pictures({one.file for group in shown.values() for one in group}, images, resize)

    def figure(one: Outcome) -> Html:
        caption = tag("span", f"confidence {one.confidence:.2f}"), tag("small", name(PurePath(one.file).name))
        picture = pictures.get(one.file, tag("div", "no longer readable", kind="blank"))
        return tag("figure", picture, tag("figcaption", *caption), title=one.file)

    groups = (
        (
            joined(name(cell.label), " taken for ", name(cell.predicted), f": {counted(cell.count, 'image')}"),
            tag("div", *map(figure, group), kind="gallery"),
        )
        for cell, group in shown.items()
    )
    explanation = (
        "The most confident mistakes of each pair of classes, as the model saw them. Some may be wrong labels. "
        "These are thumbnails of your images, so share the page with care."
    )
    if len(cells) > _PAIRS:
        explanation += f" These are the commonest {_PAIRS} of {len(cells):,} pairs; --json lists every mistake."
    return section("Mistakes", explanation, tag("div", panels(groups), kind="wide"))


def _pictures(files: set[str], images: Iterable[Sample], resize: Resize) -> dict[str, Html]:
    left, quick = set(files), replace(resize, draft=True)

    def first_of_its_name(sample: Sample) -> bool:
        wanted = sample.name in left
        left.discard(sample.name)
        return wanted

    samples = islice(filter(first_of_its_name, images), len(files))
    records: Iterator[Record[None]] = ordered_map(lambda sample: load(sample, quick), samples)
    return {one.name: charts.picture(one.pixels, one.name) for one in records if one.pixels is not None}
