"""Measuring a model on labelled images."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from statistics import fmean, harmonic_mean

import numpy as np

from uda.errors import InputError
from uda.images import check_readable, match_classes
from uda.infer.metrics.binomial import wilson_interval
from uda.infer.metrics.confidence import Coverage, calibration_error, coverage
from uda.infer.metrics.paired import Comparison, Paired, compare
from uda.infer.outputs import Classified

_DETERMINATE = 0.9


@dataclass(frozen=True)
class Confusion:
    """A cell of the confusion matrix."""

    label: str
    predicted: str
    count: int


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one labelled image."""

    file: str
    label: str
    predicted: str
    confidence: float


@dataclass(frozen=True)
class Evaluation:
    model: str
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    """A 95% Wilson interval."""
    mean_class_accuracy: float
    """Over the classes that the data holds."""
    majority_accuracy: float
    """What always answering the commonest label would score."""
    h_score: float | None
    """The harmonic mean of the known classes' mean accuracy and that of `unknown`. None unless the data holds both."""
    count: int
    class_accuracy: dict[str, float]
    class_recall: dict[str, float]
    """The same figures by their other name."""
    class_precision: dict[str, float]
    """For the classes that were predicted at all."""
    class_count: dict[str, int]
    confusion: list[Confusion]
    """The cells that are not empty, row by row."""
    mistaken: list[Outcome]
    """Every image that was given a wrong class, the most confident first."""
    mean_confidence: float
    calibration_error: float
    coverage: list[Coverage]
    determinacy: float | None
    """The share of the right predictions that have a probability of 0.9 or more. Overconfidence raises it too."""
    diversity: float
    rare_classes: list[str]
    """Diversity is the accuracy on these: the quarter of the classes with the fewest images, and any that tie."""
    classes: list[str]
    unknown_labels: list[str]
    """The labels that the model lacks, which were counted as its class `unknown`."""
    skipped: list[tuple[str, str]]
    taught: int
    """Images that were left out because the model was trained on their labels."""
    unlabelled: int = 0
    """Rows that were left out for having no label."""
    unread: dict[str, int] = field(default_factory=dict)
    """By suffix, the files that may be data and are in no format that can be read."""
    used: str = ""
    """What gave the answers: an exported file, or a run's own network."""
    comparison: Comparison | None = None
    no_comparison: str | None = None
    """Why a run that was adapted has no comparison."""

    def mistakes(self) -> list[Confusion]:
        """The cells off the diagonal, commonest first."""
        return sorted((cell for cell in self.confusion if cell.label != cell.predicted), key=lambda cell: -cell.count)

    def weakest_classes(self) -> list[str]:
        """By the lower of recall and precision, so that a class which swallows others is among them."""
        worst = {name: min(recall, self.class_precision.get(name, 1)) for name, recall in self.class_recall.items()}
        return sorted(worst, key=lambda name: (worst[name], -self.class_count[name]))


def evaluate_records(
    model: str, records: Iterable[Classified], classes: list[str], *, unknown: bool = False
) -> Evaluation:
    return evaluate_pairs(model, ((record, None) for record in records), classes, unknown=unknown)


def evaluate_pairs(
    model: str, pairs: Iterable[Paired], classes: list[str], *, unknown: bool = False, taught: Container[bytes] = ()
) -> Evaluation:
    """Each record comes with the classes of its image before and after adapting, if there is a source-only model.

    With `unknown`, the last class stands for every label that the model lacks. `taught` holds images' digests.
    """
    outcomes: list[Outcome] = []
    changes: Counter[tuple[bool, bool]] = Counter()
    index: dict[str, int | None] = {}
    skipped, left_out, determinate = [], 0, 0
    for record, both in pairs:
        assert record.label is not None
        if record.label not in index:
            index[record.label] = _class_of(record.label, classes, unknown)
        if record.outputs is None:
            skipped.append(record.failure)
        elif record.digest in taught:
            left_out += 1
        else:
            label = len(classes) - 1 if (found := index[record.label]) is None else found
            predicted = int(record.outputs.probabilities.argmax())
            confidence = float(record.outputs.confidence)
            outcomes.append(Outcome(record.name, classes[label], classes[predicted], confidence))
            determinate += predicted == label and bool(record.outputs.probabilities[predicted] >= _DETERMINATE)
            if both:
                changes[both.before == label, both.after == label] += 1
    check_readable(len(outcomes) + left_out, skipped, "the labelled data")
    if not outcomes:
        raise InputError(
            f"The model was taught the labels of all {left_out:,} of these images, so they cannot measure it. "
            "Label others: `uda sample` draws some at random."
        )

    place = {name: position for position, name in enumerate(classes)}
    cells = Counter((one.label, one.predicted) for one in outcomes)
    totals, given = Counter(one.label for one in outcomes), Counter(one.predicted for one in outcomes)
    recall = {name: cells[name, name] / totals[name] for name in classes if totals[name]}
    known = [value for name, value in recall.items() if name != classes[-1]]
    few = sorted(totals.values())[(len(totals) - 1) // 4]
    rare = [name for name in recall if totals[name] <= few]
    confidences = np.nan_to_num([one.confidence for one in outcomes])
    is_right = np.array([one.label == one.predicted for one in outcomes])
    right, count = int(is_right.sum()), len(outcomes)
    fixed, broken = changes[False, True], changes[True, False]
    return Evaluation(
        model,
        right / count,
        *wilson_interval(right, count),
        mean_class_accuracy=fmean(recall.values()),
        majority_accuracy=max(totals.values()) / count,
        h_score=harmonic_mean([fmean(known), recall[classes[-1]]])
        if unknown and 0 < len(known) < len(recall)
        else None,
        count=count,
        class_accuracy=recall,
        class_recall=recall,
        class_precision={name: cells[name, name] / given[name] for name in classes if given[name]},
        class_count={name: totals[name] for name in recall},
        confusion=[Confusion(*cell, cells[cell]) for cell in sorted(cells, key=lambda cell: [*map(place.get, cell)])],
        mistaken=sorted((one for one in outcomes if one.label != one.predicted), key=lambda one: -one.confidence),
        mean_confidence=float(confidences.mean()),
        calibration_error=calibration_error(confidences, is_right),
        coverage=coverage(confidences, is_right),
        determinacy=determinate / right if right else None,
        diversity=sum(cells[name, name] for name in rare) / sum(totals[name] for name in rare),
        rare_classes=rare,
        classes=classes,
        unknown_labels=sorted(label for label, found in index.items() if found is None),
        skipped=skipped,
        taught=left_out,
        comparison=compare(changes[True, True] + fixed, fixed, broken, changes.total()) if changes else None,
    )


def _class_of(label: str, classes: list[str], unknown: bool) -> int | None:
    try:
        return match_classes([label], classes)[label]
    except InputError:
        if unknown:
            return None
        raise
