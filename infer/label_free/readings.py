"""The ways to read a target. A shift and a change of class mix look alike, so each reading bets on one kind of mix.

A reading makes a first guess at every scene's class, and `settle` then fits the shift and the classes to each other.
To add one, write a function that yields a `Reading`, and list it in `READINGS`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from uda.infer.label_free import tuned
from uda.infer.label_free.layout import Layout
from uda.infer.label_free.statistics import Floats, softmax, unit

_SINKHORN_ROUNDS = 30


class Reading(NamedTuple):
    name: str
    probabilities: Floats
    """(scenes, classes)."""
    odds: float = 1.0
    """In its favour, before its separation is looked at."""


def as_they_are(layout: Layout) -> Iterator[Reading]:
    yield Reading("little shift", settle(layout, _vote(layout, _guess(layout, layout.unshifted))))


def any_mix(layout: Layout) -> Iterator[Reading]:
    """The shift is first fitted to the source's classes alone. This holds when classes are rare or missing."""
    alike = settle(layout, _vote(layout, _guess(layout, layout.places)), own_means=False)
    if not layout.specialised:  # there the two are one reading, which must not count twice
        yield Reading("every class shifted alike", alike)
    yield Reading("each class shifted its own way", settle(layout, alike))


def even(layout: Layout) -> Iterator[Reading]:
    """Classes that stay even when they are left free to settle are unlikely to be an accident."""
    equal = np.full(len(layout.classes), 1 / len(layout.classes))
    found = settle(layout, _with_mix(layout, equal))
    odds = 1 + tuned.EVEN_ODDS * np.exp(closeness(layout.mix(found), equal))
    yield Reading("classes as even as the images allow", found, odds)


def dominant(layout: Layout) -> Iterator[Reading]:
    """The target's mean is one class's, for each of the likeliest. The reading stands if that class stays dominant."""
    mean, name = layout.places.mean(axis=0), "one class dominant"
    for place, label in enumerate(np.argsort(-unit(layout.classes) @ mean)[: tuned.DOMINANT_TRIES], start=1):
        first = _guess(layout, layout.places - mean + tuned.CONTRAST * layout.classes[label])
        found = settle(layout, _vote(layout, first))
        if (found.argmax(axis=1) == label).mean() >= tuned.DOMINANT:
            yield Reading(name, found)
            name = f"dominant class number {place + 1}"


READINGS: list[Callable[[Layout], Iterator[Reading]]] = [as_they_are, any_mix, even, dominant]


def stated(layout: Layout, mix: Floats) -> Iterator[Reading]:
    """The two readings that a stated mix adds. It is rough, so a class with no share may still have a few images."""
    rough = (mix + tuned.STRAYS / len(mix)) / (1 + tuned.STRAYS)
    first = _with_mix(layout, rough)
    yield Reading("the stated mix", settle(layout, first, mix=rough))
    yield Reading("near the stated mix", settle(layout, first))


def closeness(found: Floats, mix: Floats) -> float:
    """The log likelihood of the `found` class shares, if they are roughly `mix`. It is 0 where they are the same."""
    return tuned.MIX_PRECISION * float(np.sqrt(found * mix).sum() - 1)


def settle(layout: Layout, probabilities: Floats, *, own_means: bool = True, mix: Floats | None = None) -> Floats:
    """Fit a mixture by hard EM. Its class means are the source's, shifted and drawn together, blended with its own."""
    detail, directions = layout.detail, unit(layout.classes)
    # Training has put each class in its place. A rare class's own mean would only wander off into a common one.
    own_means = own_means and not layout.specialised
    for _ in range(tuned.ROUNDS):
        classes = Classes(probabilities)
        shift = classes.shift(layout.places, layout.classes * (tuned.CONTRAST if own_means else 1))
        likeness = _scaled((layout.places - shift) @ directions.T / layout.lengths)
        if own_means:
            trust = tuned.OWN_MEANS * classes.presence
            likeness = (1 - trust) * likeness + trust * _scaled(classes.likeness(detail))
        # Nearly empty classes are held back, but a large one is never favoured.
        logits = tuned.SHARPNESS * likeness + np.log(np.minimum(classes.shares * len(directions), 1) + tuned.PRESENT)
        probabilities = _vote(layout, logits if mix is None else _held_to(layout, mix, logits))
    return probabilities


class Classes:
    """The groups that some (scenes, classes) probabilities make."""

    def __init__(self, probabilities: Floats) -> None:
        self.labels, classes = probabilities.argmax(axis=1), probabilities.shape[1]
        members = (self.labels[:, None] == np.arange(classes)).astype(np.float32)
        self.shares = members.mean(axis=0)
        self.presence = self.shares / (self.shares + tuned.PRESENT / classes)
        self._weights = members / members.sum(axis=0).clip(1)
        # The classes that are present have about the same say, or one that swallowed others would drag the rest along.
        self._say = self.presence / self.presence.sum()

    def means(self, values: Floats) -> Floats:
        return self._weights.T @ values

    def centre(self, means: Floats) -> Floats:
        """Of the classes that are present."""
        return self._say @ means

    def shift(self, values: Floats, expected: Floats) -> Floats:
        """The mean of each class's own shift from its `expected` mean, in which the mix of classes cancels."""
        return self.centre(self.means(values) - expected)

    def likeness(self, values: Floats) -> Floats:
        """Of each scene to each class's mean. It is left out of its own, or it would vote for whatever class it has."""
        means = self.means(values)
        centre = self.centre(means)
        centred, means = values - centre, means - centre
        own = np.einsum("ij,ij->i", centred, values)[:, None] * self._weights * (1 - self._say)
        likeness: Floats = (centred @ means.T - own) / np.linalg.norm(means, axis=1).clip(1e-9)
        return likeness


def _guess(layout: Layout, places: Floats) -> Floats:
    return tuned.FIRST_SHARPNESS * _scaled(places @ unit(layout.classes).T)


def _with_mix(layout: Layout, mix: Floats) -> Floats:
    return _vote(layout, _held_to(layout, mix, _guess(layout, layout.places - layout.places.mean(axis=0))))


def _vote(layout: Layout, logits: Floats) -> Floats:
    return layout.neighbours.smooth(softmax(logits))


def _scaled(scores: Floats) -> Floats:
    """With a median best score of 1, so that one sharpness suits every backbone and every size of shift."""
    return scores / max(float(np.median(scores.max(axis=1))), 1e-6)


def _held_to(layout: Layout, mix: Floats, logits: Floats) -> Floats:
    """With an offset for each class that gives it its share of the images (Sinkhorn's iteration)."""
    odds, sizes, scale = softmax(logits).astype(float), np.bincount(layout.scene), np.ones(len(mix))
    for _ in range(_SINKHORN_ROUNDS):
        scale = mix / ((sizes / (odds @ scale)) @ odds)
        scale /= scale.max()
    offsets: Floats = np.log(scale).astype(np.float32)
    return logits + offsets
