"""Fitting a model's confidence to what its run saw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import isotonic_regression

from uda.infer.label_free.statistics import Floats, class_sums, unit
from uda.models.confidence import KNOTS, PROTOTYPES, Confidence, margins

FITTED_IMAGES = 2000
"""Of each side, to learn what is familiar."""
_GROUP = 4  # the fewest images in a prototype, so that none holds the features of one
_FAMILIAR = 0.97  # the share of a side's own images that are within reach
_ROUNDING = 0.015  # the cosine distance by which int8 moves an embedding, with room to spare
_RIDGE = 0.01
_TILT = 0.01  # across the curve, so that even where it is flat a wider margin ranks higher


class Seen(NamedTuple):
    """Images of one side, in an order that makes any first few a fair sample."""

    embeddings: Floats
    logits: Floats
    right: Floats
    """The chance that each image's top label is right."""


def fit_confidence(
    source: Seen | None, target: Seen | None, empty: Floats | None = None, *, unknown: bool = False
) -> Confidence:
    """Images like either side's are familiar, and those like the `empty` frames' embeddings are not.

    The chances are the target's or, where there is none, the source's. With `unknown`, the last logit is that class's.
    """
    sides = [side for side in (source, target) if side]
    embeddings, logits = (torch.from_numpy(part).float() for part in sides[-1][:2])
    confidence = Confidence(embeddings.shape[1])
    confidence.has_unknown.fill_(unknown)
    values = [np.unique(unit(side.embeddings[:FITTED_IMAGES].astype(np.float32)), axis=0) for side in sides]
    _place_prototypes(confidence, values)
    if empty is not None:
        confidence.emptiness.copy_(torch.from_numpy(_emptiness(values, unit(empty.astype(np.float32)))))

    ahead, says_unknown = margins(logits).numpy(), confidence.says_unknown(logits).numpy()
    familiarity = np.where(says_unknown, 1, confidence.familiarity(embeddings).numpy())
    for kind, rows in enumerate((~says_unknown, says_unknown)):
        if rows.any():
            curve = _curve(ahead[rows], familiarity[rows], sides[-1].right[rows])
            confidence.knots[kind], confidence.chances[kind] = torch.from_numpy(curve)
    return confidence


def _place_prototypes(confidence: Confidence, sides: Sequence[Floats]) -> None:
    """Each side gets its own, since one camera's images lie closer together than a catalogue's."""
    if min(map(len, sides)) < 2 * _GROUP:
        return  # too few to tell what is unlike them
    parts = zip(*(_prototypes(values, PROTOTYPES // len(sides)) for values in sides), strict=True)
    for buffer, part in zip((confidence.prototypes, confidence.reaches), parts, strict=True):
        buffer.copy_(torch.from_numpy(np.resize(np.concatenate(part), buffer.shape)))  # repeats change nothing


def _prototypes(values: Floats, most: int) -> tuple[Floats, Floats]:
    """The directions of groups of the `values`, and their reaches."""
    from sklearn.cluster import KMeans

    count = min(most, len(values) // (2 * _GROUP))
    groups = KMeans(count, n_init=1, max_iter=10, random_state=0).fit_predict(values)
    sums, kept = class_sums(values, groups, count), np.flatnonzero(np.bincount(groups) >= _GROUP)
    # As a new image would find them: an image is compared with its own group as if it had been left out.
    left_out = (values * unit(sums[groups] - values)).sum(axis=1, keepdims=True)
    cosines = np.where(groups[:, None] == kept, left_out, values @ unit(sums[kept]).T)
    return unit(sums[kept]), np.full(len(kept), np.quantile(1 - cosines.max(axis=1), _FAMILIAR) + _ROUNDING)


def _emptiness(sides: Sequence[Floats], empty: Floats) -> Floats:
    """A linear discriminant. A network that was trained on few classes puts an empty frame in the midst of one."""
    from sklearn.linear_model import Ridge

    seen = np.concatenate(sides)
    values, is_empty = np.concatenate([seen, empty]), np.arange(len(seen) + len(empty)) >= len(seen)
    weights = Ridge(_RIDGE * len(values) * float(values.var(axis=0).mean()) + 1e-6).fit(values, is_empty).coef_
    usual = float((seen @ weights).mean())
    # Half way to the empty frames, or beyond them if the run saw many itself: a class may be "nothing there".
    own = max(float(np.quantile(side @ weights - usual, _FAMILIAR)) for side in sides)
    limit = max((float((empty @ weights).mean()) - usual) / 2, 1.5 * own, 1e-3)
    return np.append(weights, -usual) / limit


def _curve(ahead: Floats, familiarity: Floats, right: Floats) -> Floats:
    """Knots and chances: a tie, which is at best even odds, and then the means of equal bins, made to rise."""
    right = (right * len(right) + 1) / (len(right) + 2)  # a few images cannot show certainty
    order = np.argsort(ahead).repeat(KNOTS - 1).reshape(KNOTS - 1, -1)
    # Familiarity will lower these images' confidence, so the curve makes up for it.
    chances = isotonic_regression(right[order].mean(axis=1) / familiarity[order].mean(axis=1).clip(0.5)).x
    chances = chances.clip(0, 1) * np.linspace(1 - _TILT, 1, len(chances))
    return np.array([[0, *ahead[order].mean(axis=1)], [min(chances[0], 0.5), *chances]])
