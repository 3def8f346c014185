"""Which images to label next."""

import numpy as np

from uda.infer.few_labels.posterior import NOISE, Posterior
from uda.infer.label_free.statistics import Indices

_COVER = 4  # until there are this many labels, the priors are not trusted to say where the doubt lies
_SHORTLIST = 300


def informative(known: Posterior, allowed: Indices, count: int, asked: Indices | None = None, seed: int = 0) -> Indices:
    """Up to `count` of the `allowed` rows, best first: each removes most variance, given those before it.

    The first are chosen to cover all the images, and later ones to settle the doubtful (Cohn et al., 1996). Images
    that are like those `asked` about, whose answers are not in yet or never will be, are passed over.
    """
    weighted = known.chances * known.worth
    weights, order = weighted.sum(axis=1), np.random.default_rng(seed).permutation(allowed)
    if len(known.rows) >= _COVER:
        weights = weights - weighted.max(axis=1) + 1e-9
        order = order[np.argsort(-weights[order], kind="stable")]
    asked = order[:0] if asked is None else asked[-_SHORTLIST:]
    rows = np.concatenate([asked, order[: _SHORTLIST + count]])
    features, explained = known.features[rows], known.explained[rows]
    covariance, weights = features @ features.T - explained @ explained.T, weights[rows].astype(np.float32)
    chosen: list[int] = []
    for turn in range(min(len(asked) + count, len(rows))):
        variance = np.diag(covariance) + NOISE
        removed = np.square(covariance) @ weights / variance
        removed[chosen] = -1
        chosen.append(best := turn if turn < len(asked) else int(removed.argmax()))
        covariance -= np.outer(covariance[best], covariance[best] / variance[best])
    return rows[chosen[len(asked) :]]
