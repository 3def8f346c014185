"""Comparing two models on the same labelled images. Only those on which one is right and the other wrong can tell."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from uda.infer.metrics.binomial import Z95, mcnemar
from uda.infer.outputs import Classified

_LEVEL = 0.05


class BeforeAndAfter(NamedTuple):
    """The classes that the source-only and the adapted model give an image, when both run in the same precision."""

    before: int
    after: int


Paired = tuple[Classified, BeforeAndAfter | None]


@dataclass(frozen=True)
class Comparison:
    """The adapted model against the source-only one."""

    source_only_accuracy: float
    adapted_accuracy: float
    """In the source-only model's precision, so it may differ from the accuracy of an int8 or fp16 file."""
    fixed: int
    broken: int
    """Images that only the adapted model gets right, and that only the source-only model does."""
    difference: float
    difference_low: float
    difference_high: float
    """Of the accuracies, with a 95% Bonett-Price interval."""
    p_value: float
    """Of McNemar's exact test, two-sided."""
    conclusion: str

    @property
    def significant(self) -> bool:
        return self.p_value < _LEVEL

    @property
    def harmful(self) -> bool:
        return self.significant and self.broken > self.fixed

    @property
    def p_text(self) -> str:
        return "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"

    def rounding(self, accuracy: float) -> str:
        """What to tell a reader who has seen the served file's `accuracy`, if that is not the one compared."""
        if accuracy == self.adapted_accuracy:
            return ""
        return (
            f"Both models are compared in fp32, where the adapted one has {self.adapted_accuracy:.1%}. "
            f"The exported file's lower precision makes that {accuracy:.1%}."
        )


def side_by_side(
    records: Iterable[Classified], before: Iterable[Classified], *stand_in: Iterable[Classified]
) -> Iterator[Paired]:
    """Pair streams of the same images. `records` are the adapted model's too, unless there is a `stand_in` for it."""
    for record, old, *others in zip(records, before, *stand_in, strict=True):
        new = others[0] if others else record
        if old.outputs and new.outputs:
            yield (
                record,
                BeforeAndAfter(int(old.outputs.probabilities.argmax()), int(new.outputs.probabilities.argmax())),
            )
        else:
            yield record, None


def compare(right: int, fixed: int, broken: int, count: int) -> Comparison:
    """`right` is how many of the `count` images the adapted model gets right."""
    difference, (low, high) = (fixed - broken) / count, paired_interval(fixed, broken, count)
    p_value = mcnemar(fixed, broken)
    changes = f"fixed {fixed:,} and broke {broken:,} of {count:,} {'image' if count == 1 else 'images'}"
    if p_value >= _LEVEL:
        conclusion = f"These labels cannot tell the two models apart: adapting {changes}, which could be chance."
    else:
        outcome = "helped" if fixed > broken else "did harm"
        conclusion = f"Adapting {outcome}: it {changes}, which is unlikely to be chance."
    accuracies = (right - fixed + broken) / count, right / count
    return Comparison(*accuracies, fixed, broken, difference, low, high, p_value, conclusion)


def paired_interval(fixed: int, broken: int, count: int) -> tuple[float, float]:
    """Wald's interval after adding one image to each count, which keeps its coverage when they are small or zero."""
    gained, lost = (fixed + 1) / (count + 2), (broken + 1) / (count + 2)
    margin = Z95 * math.sqrt((gained + lost - (gained - lost) ** 2) / (count + 2))
    return max(-1.0, gained - lost - margin), min(1.0, gained - lost + margin)
