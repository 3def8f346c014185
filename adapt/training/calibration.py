"""Fitting a model's confidence to what its run saw."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_expit

from uda.infer.label_free.statistics import Floats, class_sums, unit
from uda.models.confidence import PROTOTYPES, Confidence, margins, squared_distances

_IMAGES = 2000  # of each side, to place its prototypes
_GROUP = 4  # the fewest images in a prototype, so that none holds the features of one
_LEAST_SLOPE = 1.0


class Seen(NamedTuple):
    """Images of one side, in an order that makes any first few a fair sample."""

    embeddings: Floats
    logits: Floats
    right: Floats
    """The chance that each image's top label is right."""


def fit_confidence(source: Seen | None, target: Seen | None, *, unknown: bool = False) -> Confidence:
    """Images like either side's are familiar. The chances are the target's or, where there is none, the source's.

    With `unknown`, the last logit is that class's.
    """
    sides = [side for side in (source, target) if side]
    embeddings, logits, right = sides[-1]
    confidence = Confidence(embeddings.shape[1])
    found = [
        _prototypes(unit(side.embeddings[:_IMAGES].astype(np.float32)), PROTOTYPES // len(sides))
        for side in sides
        if len(side.embeddings) >= 2 * _GROUP
    ]
    if found:
        for buffer, parts in zip((confidence.prototypes, confidence.reaches), zip(*found, strict=True), strict=True):
            buffer.copy_(torch.from_numpy(np.resize(np.concatenate(parts), buffer.shape)))  # repeats change nothing
    ahead = margins(torch.from_numpy(logits)).numpy()
    says_unknown = unknown & (logits.argmax(axis=1) == logits.shape[1] - 1)
    for curve, rows in zip(confidence.curves, (~says_unknown, says_unknown), strict=True):
        if rows.any():
            curve.copy_(torch.tensor(_curve(ahead[rows], right[rows])))
    confidence.has_unknown.fill_(unknown)
    return confidence


def _prototypes(values: Floats, most: int) -> tuple[Floats, Floats]:
    from sklearn.cluster import KMeans

    count = min(most, len(values) // (2 * _GROUP))
    groups = KMeans(count, n_init=1, max_iter=10, random_state=0).fit_predict(values)
    sizes = np.bincount(groups, minlength=count)
    means = (class_sums(values, groups, count) / np.maximum(sizes, 1)[:, None])[sizes >= _GROUP].astype(np.float32)
    distances = squared_distances(torch.from_numpy(values), torch.from_numpy(means)).amin(dim=1).numpy()
    return means, np.full(len(means), 1.3 * np.quantile(distances, 0.98) + 0.01)


def _curve(ahead: Floats, right: Floats) -> tuple[float, float]:
    """Platt scaling, held to what is sure beforehand: a wider margin is better, and a tie is at best even odds."""
    scale = max(float(ahead.mean()), 1e-6)
    goals = (right * len(right) + 1) / (len(right) + 2)

    def loss(curve: Floats) -> float:
        odds = curve[0] * ahead / scale + curve[1]
        return -float((goals * log_expit(odds) + (1 - goals) * log_expit(-odds)).mean())

    slope, intercept = minimize(loss, (_LEAST_SLOPE, 0.0), bounds=((_LEAST_SLOPE, None), (None, 0))).x
    return slope / scale, intercept
