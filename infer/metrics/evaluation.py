"""Measuring a model on labelled images."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from uda.images import check_readable, match_classes
from uda.infer.metrics.paired import Z95, Comparison, Paired, compare
from uda.infer.outputs import Classified

CONFIDENT = 0.9
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:[.,]0{1,2})?")


@dataclass(frozen=True)
class Confusion:
    """A cell of the confusion matrix."""

    label: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Evaluation:
    model: str
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    """A 95% Wilson interval."""
    mean_class_accuracy: float
    """Over the classes that the data holds."""
    count: int
    class_accuracy: dict[str, float]
    class_count: dict[str, int]
    confusion: list[Confusion]
    """The cells that are not empty, row by row."""
    determinacy: float | None
    """The share of the right predictions that have a probability of 0.9 or more. None if none is right."""
    diversity: float
    rare_classes: list[str]
    """Diversity is the accuracy on these: the quarter of the classes with the fewest images, and any that tie."""
    classes: list[str]
    skipped: list[tuple[str, str]]
    unlabelled: int = 0
    """Rows that were left out for having no label."""
    comparison: Comparison | None = None
    no_comparison: str | None = None
    """Why a run that was adapted has no comparison."""

    def mistakes(self) -> list[Confusion]:
        """The cells off the diagonal, commonest first."""
        return sorted((cell for cell in self.confusion if cell.label != cell.predicted), key=lambda cell: -cell.count)

    def weakest_classes(self) -> list[str]:
        return sorted(self.class_accuracy, key=lambda name: (self.class_accuracy[name], -self.class_count[name]))


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    centre = (right + Z95**2 / 2) / (count + Z95**2)
    margin = Z95 * math.sqrt(right * (count - right) / count + Z95**2 / 4) / (count + Z95**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def evaluate_records(model: str, records: Iterable[Classified], classes: list[str]) -> Evaluation:
    return evaluate_pairs(model, ((record, None) for record in records), classes)


def evaluate_pairs(model: str, pairs: Iterable[Paired], classes: list[str]) -> Evaluation:
    """Each record comes with the classes of its image before and after adapting, if there is a source-only model."""
    cells: Counter[tuple[int, int]] = Counter()
    outcomes: Counter[tuple[bool, bool]] = Counter()
    index: dict[str, int] = {}
    skipped, confident = [], 0
    for record, both in pairs:
        assert record.label is not None
        if record.label not in index:
            index[record.label] = _class_of(record.label, classes)
        if record.outputs is None:
            skipped.append(record.failure)
            continue
        label, predicted = index[record.label], int(record.outputs.probabilities.argmax())
        cells[label, predicted] += 1
        confident += predicted == label and bool(record.outputs.probabilities[predicted] >= CONFIDENT)
        if both:
            outcomes[both.before == label, both.after == label] += 1
    count = cells.total()
    check_readable(count, skipped, "the labelled data")
    totals: Counter[int] = Counter()
    for (label, _), images in sorted(cells.items()):
        totals[label] += images
    right = sum(cells[label, label] for label in totals)
    by_class = {classes[label]: cells[label, label] / images for label, images in totals.items()}
    few = sorted(totals.values())[(len(totals) - 1) // 4]
    rare = [label for label, images in totals.items() if images <= few]
    fixed, broken = outcomes[False, True], outcomes[True, False]
    return Evaluation(
        model,
        right / count,
        *wilson_interval(right, count),
        mean_class_accuracy=sum(by_class.values()) / len(by_class),
        count=count,
        class_accuracy=by_class,
        class_count={classes[label]: images for label, images in totals.items()},
        confusion=[Confusion(classes[row], classes[column], images) for (row, column), images in sorted(cells.items())],
        determinacy=confident / right if right else None,
        diversity=sum(cells[label, label] for label in rare) / sum(totals[label] for label in rare),
        rare_classes=[classes[label] for label in rare],
        classes=classes,
        skipped=skipped,
        comparison=compare(outcomes[True, True] + fixed, fixed, broken, outcomes.total()) if outcomes else None,
    )


def _class_of(label: str, classes: list[str]) -> int:
    """A spreadsheet saves the label 007 as 7, and pandas saves 7 as 7.0 in a column with gaps."""
    if (number := _WHOLE_NUMBER.fullmatch(label)) and label not in classes:
        same = [index for index, name in enumerate(classes) if re.fullmatch(f"0*{number[1]}", name)]
        if len(same) == 1:
            return same[0]
    return match_classes([label], classes)[label]
