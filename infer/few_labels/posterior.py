"""What a few labels say of every other image: a Gaussian process on one-hot labels (Rasmussen and Williams, 2006).

The process models how wrong the label-free priors are, so where no label bears on an image they still decide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import linalg
from scipy.special import softmax

from uda.infer.few_labels.kernel import kernel_features
from uda.infer.label_free.estimate import Estimate, Gain
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices, unit

NOISE = 0.1
"""The variance of a label about the process."""
_PLAIN = 0.3  # the weight, in each prior, of the plain guess
_HEAD_START = 2  # in labels, of the best guess
_SELF_TRAINING = 0.3  # the weight of a linear classifier fitted to the process's own answers
_SHARPNESS = 3.2  # from scores to logits, before the labels have had their say
_SLIPS = 0.02  # the share of labels that are taken to be mistakes
_OWN_ERROR, _OWN_ERROR_UNTAUGHT = (
    0.09,
    0.62,
)  # at 90%: what stays, and what labels remove
_Z90 = 1.645


@dataclass(frozen=True)
class Posterior:
    chances: Floats
    """(images, classes): the calibrated chance that each class is the right one. A label counts as certain."""
    rows: Indices
    """The labelled images."""
    doubted: Indices
    """Labelled images that the other labels and the priors firmly give another class."""
    own_error: float
    """How far off an estimate may be however many images there are, in standard deviations of one image."""
    features: Floats
    explained: Floats
    """The process's covariance is that of `features` less that of these."""

    @property
    def unlabelled(self) -> Indices:
        return np.setdiff1d(np.arange(len(self.chances)), self.rows)

    @property
    def worth(self) -> Floats:
        """What an image of each class counts for: halfway between images counting equally and classes doing so."""
        return (self.chances.mean(axis=0) + 0.01) ** -0.5

    @property
    def probabilities(self) -> Floats:
        """What a model should learn: the chances, leaning to the rare classes once labels show which they are."""
        weighted = self.chances * self.worth ** min(1, len(self.rows) / 20)
        return weighted / weighted.sum(axis=1, keepdims=True)

    def estimate(self, predictions: Indices) -> Estimate:
        """The accuracy on the images that were not labelled, given a prediction for every image."""
        right = self._right(predictions)
        value, margin = float(right.mean()), self._margin(right * (1 - right), 1)
        middle = value - 0.4 * margin * (value - 0.5)  # as in Wilson's interval, surprises lie towards a half
        return Estimate(value, max(0.0, middle - margin), min(1.0, middle + margin))

    def compare(self, before: Indices, after: Indices) -> Gain:
        differ = (before != after)[self._judged]
        lost, won, changed = self._right(before) * differ, self._right(after) * differ, float(differ.mean())
        # Where a model was changed to follow the process, the process's mistakes count twice.
        value, margin = float((won - lost).mean()), self._margin(won + lost - (won - lost) ** 2, 3 * math.sqrt(changed))
        low, high = max(-changed, value - margin), min(changed, value + margin)
        kind: Literal["better", "harmful", "negligible", "unclear"] = "negligible" if changed < 0.03 else "unclear"
        if low > 0 and value > 0.01:
            kind = "better"
        elif high < 0 and value < -0.01:
            kind = "harmful"
        return Gain(kind, value, low, high, changed)

    @property
    def _judged(self) -> Indices:
        return self.unlabelled if len(self.rows) < len(self.chances) else self.rows

    def _right(self, predictions: Indices) -> Floats:
        return self.chances[self._judged, predictions[self._judged]]

    def _margin(self, variances: Floats, reach: float) -> float:
        """Half of a 90% interval for a mean over the images. `reach` scales the process's own error.

        The process's mistakes come in groups, so only labels shrink its own error, however many images there are.
        The square allows for groups of which it is sure, and wrong.
        """
        scenes = min(len(variances), self.features.shape[1])  # frames of one scene share a landmark
        error = math.hypot(self.own_error * reach, _Z90 / math.sqrt(scenes))
        return error * math.sqrt(max(0.0, float(variances.mean()))) + error**2 / 4


class Prior:
    """All that is known before any label. It is the slow part, and serves any number of posteriors.

    Each of `priors` is (images, classes) probabilities. One that lacks the last classes gives them none. The last
    prior is the best guess, and is followed until there are labels enough to weigh it against the others.
    """

    def __init__(
        self, embeddings: Floats, priors: Sequence[Floats], classes: int, statistics: ClassStatistics | None = None
    ) -> None:
        padded = [np.pad(prior, ((0, 0), (0, classes - prior.shape[1]))) for prior in priors]
        self._features, points = kernel_features(embeddings, padded, statistics)
        if statistics:
            plain = _plain_guess(embeddings, statistics, classes)
            padded = [(1 - _PLAIN) * prior + _PLAIN * plain for prior in padded]
        self._means = np.array([np.full((len(embeddings), classes), 1 / classes), *padded], np.float32)
        self._points = np.pad(points, ((0, 0), (0, 1)), constant_values=1)
        scatter = self._points.T @ self._points
        self._ridge = linalg.inv(scatter + np.eye(len(scatter), dtype=np.float32))

    def given(self, rows: Indices, labels: Indices) -> Posterior:
        truth = np.eye(self._means.shape[2], dtype=np.float32)[labels]
        # In this basis the work is bounded by the number of labels or of features, whichever is smaller.
        left, singular, right = np.linalg.svd(self._features[rows], full_matrices=False)
        scale = (singular**2 + NOISE) ** -0.5
        fitted, explained = left * singular * scale, self._features @ (right.T * singular * scale)

        def corrected(mean: Floats) -> Floats:
            return mean + explained @ ((left * scale).T @ (truth - mean[rows]))

        # Each prior counts by how well it explains the labels. Chosen labels are no fair sample, hence the root.
        errors = truth - self._means[:, rows]
        misfit = (np.square(errors).sum(axis=(1, 2)) - np.square(fitted.T @ errors).sum(axis=(1, 2))) / NOISE
        weights = len(rows) * softmax(-len(rows) / 4 * np.log1p(misfit.clip(0)))
        weights[-1] += _HEAD_START
        scores = corrected(np.tensordot(weights / weights.sum(), self._means, 1))
        left_out = truth - (truth - scores[rows]) / (1 - np.square(fitted).sum(axis=1, keepdims=True))

        linear = self._points @ (self._ridge @ (self._points.T @ softmax(20 * scores, axis=1)))
        scores += _SELF_TRAINING * (corrected(linear) - scores)
        sharpness, surprise = _sharpness(left_out, labels)
        chances = softmax(sharpness * scores, axis=1)
        chances[rows] = truth
        doubted = softmax(sharpness * left_out, axis=1)[np.arange(len(rows)), labels] < _SLIPS
        own_error = (_OWN_ERROR + _OWN_ERROR_UNTAUGHT / math.sqrt(1 + len(rows))) * min(max(surprise, 1), 2)
        return Posterior(chances, rows, rows[doubted], own_error, self._features, explained)


def posterior(
    embeddings: Floats,
    priors: Sequence[Floats],
    rows: Indices,
    labels: Indices,
    classes: int,
    statistics: ClassStatistics | None = None,
) -> Posterior:
    """The images at `rows` have `labels`. The embeddings and the priors must owe nothing to those."""
    return Prior(embeddings, priors, classes, statistics).given(rows, labels)


def _plain_guess(embeddings: Floats, statistics: ClassStatistics, classes: int) -> Floats:
    """Soft matches to the source's classes, as the images are and centred.

    The priors are all but certain of every image. This shows which are near a boundary, and so first to cross it.
    """
    values = unit(embeddings.astype(np.float32))
    matches = (
        values - np.array([statistics.means.mean(axis=0), values.mean(axis=0)])[:, None]
    ) @ statistics.templates().T
    typical = np.median(matches.max(axis=2), axis=1).clip(1e-6)[:, None, None]
    guess = softmax(4 * matches / typical, axis=2).mean(axis=0)
    return np.pad(guess, ((0, 0), (0, classes - guess.shape[1])))


def _sharpness(left_out: Floats, labels: Indices) -> tuple[float, float]:
    """The factor from scores to logits, and how many times the usual one exceeds it.

    It is as near the usual one as each label's scores, from the other labels alone, bear out.
    """
    count, classes = left_out.shape
    usual, deviations = _SHARPNESS * math.log1p(classes) * (count + 3) / (count + 5), np.linspace(-12, 3, 16)
    factors = usual * np.exp(0.2 * deviations)
    right = np.array([softmax(factor * left_out, axis=1)[np.arange(count), labels] for factor in factors])
    evidence = np.log((1 - _SLIPS) * right + _SLIPS / classes).sum(axis=1)
    # The floor lets labels that nothing explains bring the chances down to even.
    found = math.exp(softmax(evidence + np.log(np.exp(-(deviations**2) / 2) + 0.003)) @ np.log(factors))
    return found, usual / found
