"""The models that a run trains. To add one, write its file and list it here."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from uda.adapt.pipeline.candidates import batch_norm, self_trained, source_only, unadapted, unguarded
from uda.adapt.pipeline.plan import Mode
from uda.adapt.pipeline.problem import Candidate, Problem


class Step(NamedTuple):
    train: Callable[[Problem, Sequence[Candidate]], Candidate | None]
    """Given the candidates so far. None if it has nothing to add."""
    modes: Collection[Mode]


_ADAPTING = {Mode.FROZEN, Mode.TUNED, Mode.SOURCE_FREE}
STEPS = [
    Step(unguarded.train, {Mode.UNGUARDED}),
    Step(source_only.train, {Mode.SOURCE_ONLY, *_ADAPTING}),
    Step(unadapted.train, _ADAPTING),
    Step(batch_norm.train, {Mode.SOURCE_FREE}),
    Step(self_trained.train, _ADAPTING),
]
"""From the most cautious to the boldest: the last one that no evidence rules out ships."""
