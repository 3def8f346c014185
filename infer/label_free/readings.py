"""The ways to read a target. A shift and a change of class mix look alike, so each reading bets on one mix.

A reading makes a first guess at every scene's class, and `settle` then fits the shift and the classes to each other.
To add one, write a function that yields names and probabilities, and list it in `READINGS`.
"""

from collections.abc import Callable, Iterator

import numpy as np

from uda.infer.label_free.layout import Layout
from uda.infer.label_free.statistics import Floats, softmax, unit

Named = Iterator[tuple[str, Floats]]

_FIRST_SHARPNESS, _SHARPNESS = 5.0, 20.0  # a first guess is soft, so that neighbours can outvote a scene
_ROUNDS = 4
_TRUST = 0.7  # in the target's own class means, against the source's
_FEW = 3  # scenes, at which a class's own mean gets half of that trust
_PRESENT = 0.2  # of an equal share, at which a class has half a say in the shift
_CONTRAST = 0.5  # how far apart the classes typically lie in a new domain, relative to the source
_RARE = 0.05  # the prior of an empty class, relative to a common one's
_DOMINANT = 0.65


def as_they_are(layout: Layout) -> Named:
    """There is little shift, so the first guess is the source's own."""
    yield "with no shift", settle(layout, _vote(layout, _guess(layout, layout.unshifted)))


def any_mix(layout: Layout) -> Named:
    """The shift is the mean of each class's own, so the mix cancels. This holds when classes are rare or missing."""
    first = _vote(layout, _guess(layout, layout.places))
    yield "with every class shifted alike", settle(layout, settle(layout, first, trust=0))


def even(layout: Layout) -> Named:
    classes = len(layout.classes)
    yield "starting from even classes", settle(layout, with_mix(layout, np.full(classes, 1 / classes, np.float32)))


def dominant(layout: Layout) -> Named:
    """The target's mean is one class's, for each of the likeliest. The reading stands if that class stays dominant."""
    mean = layout.places.mean(axis=0)
    for name, label in zip(("one", "another", "a third"), np.argsort(-unit(layout.classes) @ mean), strict=False):
        first = _guess(layout, layout.places - mean + _CONTRAST * layout.classes[label])
        found = settle(layout, _vote(layout, first))
        if (found.argmax(axis=1) == label).mean() >= _DOMINANT:
            yield f"with {name} class dominant", found


READINGS: list[Callable[[Layout], Named]] = [as_they_are, any_mix, even, dominant]


def with_mix(layout: Layout, mix: Floats) -> Floats:
    """A first guess in which the classes have these shares."""
    return _vote(layout, _held_to(layout, mix, _guess(layout, layout.places - layout.places.mean(axis=0))))


def settle(layout: Layout, probabilities: Floats, trust: float = _TRUST, mix: Floats | None = None) -> Floats:
    """Hard EM for a mixture whose class means are the source's, shifted and drawn together, blended with its own."""
    detail, directions = layout.detail, unit(layout.classes)
    leverage = np.square(detail).sum(axis=1, keepdims=True)
    for _ in range(_ROUNDS):
        members, counts, say = membership(probabilities)
        contrast = _CONTRAST if trust else 1
        shift = say @ (members.T @ layout.places - contrast * layout.classes)
        by_source = (layout.places - shift) @ directions.T / layout.lengths

        means = members.T @ detail
        centre = say @ means
        # Each scene is taken out of its own class's mean, or it would vote for whatever class it has.
        own = (leverage - detail @ centre[:, None]) * members * (1 - say)
        by_target = ((detail - centre) @ (means - centre).T - own) / np.linalg.norm(means - centre, axis=1).clip(1e-9)

        share = trust * counts / (counts + _FEW)
        logits = _SHARPNESS * ((1 - share) * _scaled(by_source) + share * _scaled(by_target))
        # Nearly empty classes are held back, but a large one is never favoured.
        logits += np.log(np.minimum(counts / counts.mean(), 1) + _RARE)
        probabilities = _vote(layout, logits if mix is None else _held_to(layout, mix, logits))
    return probabilities


def membership(probabilities: Floats) -> tuple[Floats, Floats, Floats]:
    """A (scenes, classes) matrix that averages over each class, the classes' sizes, and their say in the shift.

    The classes that are present have about the same say, or one that swallowed others would drag the shift after it.
    """
    members = (probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])).astype(np.float32)
    counts = members.sum(axis=0)
    say = counts / (counts + _PRESENT * counts.mean())
    return members / counts.clip(1), counts, say / say.sum()


def _guess(layout: Layout, places: Floats) -> Floats:
    return _FIRST_SHARPNESS * _scaled(places @ unit(layout.classes).T)


def _vote(layout: Layout, logits: Floats) -> Floats:
    return layout.neighbours.smooth(softmax(logits))


def _scaled(scores: Floats) -> Floats:
    """With a median best score of 1, so that one sharpness suits every backbone and every size of shift."""
    return scores / max(float(np.median(scores.max(axis=1))), 1e-6)


def _held_to(layout: Layout, mix: Floats, logits: Floats) -> Floats:
    """With an offset for each class that gives it its share of the images (Sinkhorn's iteration)."""
    odds, sizes, scale = softmax(logits), np.bincount(layout.scene), np.ones(len(mix))
    for _ in range(30):
        scale = mix / ((sizes / (odds @ scale)) @ odds)
        scale /= scale.max()
    offsets: Floats = np.log(scale).astype(np.float32)
    return logits + offsets
