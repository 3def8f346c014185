"""Measuring a model on labelled images."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..images import check_readable, match_classes
from .pipeline import Record

_Z95 = 1.96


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
    skipped: list[tuple[str, str]]


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    centre = (right + _Z95**2 / 2) / (count + _Z95**2)
    margin = _Z95 * math.sqrt(right * (count - right) / count + _Z95**2 / 4) / (count + _Z95**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def evaluate_records(model: str, records: Iterable[Record], classes: list[str]) -> Evaluation:
    totals, right = np.zeros((2, len(classes)), np.int64)
    index: dict[str, int] = {}
    skipped = []
    for record in records:
        assert record.label is not None
        if record.label not in index:
            index |= match_classes([record.label], classes)
        if record.error is not None:
            skipped.append((record.name, record.error))
            continue
        totals[index[record.label]] += 1
        right[index[record.label]] += record.outputs[0].argmax() == index[record.label]
    count, correct = int(totals.sum()), int(right.sum())
    check_readable(count, skipped, "the labelled data")
    by_class = {classes[label]: float(right[label] / totals[label]) for label in np.flatnonzero(totals)}
    mean = sum(by_class.values()) / len(by_class)
    return Evaluation(model, correct / count, *wilson_interval(correct, count), mean, count, by_class, skipped)
