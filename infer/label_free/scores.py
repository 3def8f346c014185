"""Scoring a model on images without labels."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from uda.images import check_readable
from uda.infer.label_free.estimate import Estimate, Judge
from uda.infer.label_free.pseudo_labels import MOST_IMAGES
from uda.infer.label_free.statistics import ClassStatistics, Indices
from uda.infer.outputs import Classified

Entry = TypeVar("Entry", bound=tuple[Any, ...])
_LISTED = 10


@dataclass(frozen=True)
class RoughImage:
    file: str
    label: str
    lsd: float


@dataclass(frozen=True)
class Score:
    model: str
    lsd: float
    """Mean LSD under Gaussian noise. Lower is smoother."""
    lsd_fast_gradient: float | None
    lsd_virtual_adversarial: float | None
    """These two need gradients, so an exported file does not have them."""
    collapsed: bool
    related: bool
    """Whether the images seem to show the model's classes at all."""
    estimated_accuracy: Estimate
    count: int
    class_shares: dict[str, float]
    least_smooth: list[RoughImage]
    skipped: list[tuple[str, str]]
    rank: int = 1
    """One more than the number of models that are clearly better. Models that cannot be told apart may share it."""
    tied_with: list[str] = field(default_factory=list)
    """The other models that it cannot be told from without labels."""
    unread: dict[str, int] = field(default_factory=dict)
    """By suffix, the files that may be data and are in no format that can be read."""


@dataclass(frozen=True)
class Scored:
    """A score, with what it takes to compare its model with another, image by image."""

    score: Score
    judge: Judge
    predictions: Indices
    images: list[int]


def score_records(
    model: str, records: Iterable[Classified], classes: list[str], statistics: ClassStatistics | None
) -> Scored:
    """Score a stream in bounded memory."""
    counts, sums = np.zeros(len(classes), np.int64), np.zeros(3)
    skipped: list[tuple[str, str]] = []
    rough: list[tuple[float, str, int]] = []
    # The estimate uses the images with the smallest content hashes, so it does not depend on their order.
    sample: list[tuple[int, int, np.ndarray, np.ndarray]] = []
    for position, record in enumerate(records):
        if (outputs := record.outputs) is None:
            skipped.append(record.failure)
            continue
        probabilities, lsd, embedding = outputs.probabilities, outputs.lsd, outputs.embedding
        predicted = int(probabilities.argmax())
        counts[predicted] += 1
        sums += np.array([lsd, outputs.lsd_fast_gradient, outputs.lsd_virtual_adversarial], float)  # None is NaN
        _keep_largest(rough, (float(lsd), record.name, predicted), _LISTED)
        entry = (-int.from_bytes(record.digest), position, probabilities.copy(), embedding.copy())
        _keep_largest(sample, entry, MOST_IMAGES)
    count = int(counts.sum())
    check_readable(count, skipped, "the input")
    sample.sort(reverse=True)
    probabilities, embeddings = np.stack([entry[2] for entry in sample]), np.stack([entry[3] for entry in sample])
    judge, predictions = Judge(statistics, embeddings, probabilities), probabilities.argmax(axis=1)
    gaussian, fast, virtual = (sums / count).tolist()
    score = Score(
        model,
        gaussian,
        None if np.isnan(fast) else fast,
        None if np.isnan(virtual) else virtual,
        judge.collapsed(predictions),
        judge.related,
        judge.estimate(predictions),
        count,
        dict(zip(classes, (counts / count).tolist(), strict=True)),
        [RoughImage(name, classes[label], lsd) for lsd, name, label in sorted(rough, reverse=True)],
        skipped,
    )
    return Scored(score, judge, predictions, [entry[0] for entry in sample])


def ranked(models: Iterable[Scored]) -> list[Score]:
    """Best first, as far as that can be told. LSD only breaks ties: a model that has collapsed can be very smooth."""
    order = sorted(models, key=lambda one: (one.score.collapsed, -one.score.estimated_accuracy.value, one.score.lsd))
    beats = np.array([[_beats(one, other) for other in order] for one in order])
    tied = ~(beats | beats.T | np.eye(len(order), dtype=bool))
    scores = [
        replace(one.score, rank=1 + int(above), tied_with=[other.score.model for other in compress(order, ties)])
        for one, above, ties in zip(order, beats.sum(axis=0), tied, strict=True)
    ]
    return sorted(scores, key=lambda score: score.rank)


def _beats(one: Scored, other: Scored) -> bool:
    """A judge favours the model whose embeddings it has, so where the intervals overlap both judges must agree."""
    ours, theirs = one.score, other.score
    if ours.collapsed != theirs.collapsed:
        return theirs.collapsed
    if ours.estimated_accuracy.low > theirs.estimated_accuracy.high:
        return True
    paired = one.images == other.images and list(ours.class_shares) == list(theirs.class_shares)
    return paired and all(
        judge.compare(other.predictions, one.predictions).kind == "better" for judge in (one.judge, other.judge)
    )


def _keep_largest(heap: list[Entry], entry: Entry, most: int) -> None:
    (heapq.heappush if len(heap) < most else heapq.heappushpop)(heap, entry)
