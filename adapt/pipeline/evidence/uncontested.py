"""Why a run has one candidate only."""

from collections.abc import Iterator, Sequence

from uda.adapt.pipeline.decision import Finding, Reason
from uda.adapt.pipeline.plan import Mode, Plan
from uda.adapt.pipeline.problem import Candidate

NO_TARGET = Reason("no-target", None, "This run had no target, so nothing was adapted or estimated.")
NOT_ASKED = Reason("not-adapted", "unchanged", "Nothing was adapted, as asked. These are the figures of {baseline}.")
UNGUARDED = Reason("unguarded", "unclear", "This recipe has no guard, so there is no model to compare with.")


def findings(plan: Plan, candidates: Sequence[Candidate]) -> Iterator[Finding]:
    first = candidates[0]
    if plan.mode is Mode.UNGUARDED:
        yield Finding(first.name, UNGUARDED)
    elif plan.mode is Mode.SOURCE_ONLY:
        yield Finding(first.name, NOT_ASKED if first.on_target else NO_TARGET)
