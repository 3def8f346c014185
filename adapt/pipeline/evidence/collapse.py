"""Whether adapting has put the target into far fewer classes than it seems to hold."""

from collections.abc import Iterator, Sequence

from uda.adapt.pipeline.decision import Finding, Reason
from uda.adapt.pipeline.plan import Plan
from uda.adapt.pipeline.problem import Candidate

COLLAPSED = Reason(
    "collapsed", "unchanged", "Adapting put the target into too few classes, so {baseline} was kept.", rules_out=True
)


def findings(plan: Plan, candidates: Sequence[Candidate]) -> Iterator[Finding]:
    for candidate in candidates[1:]:
        if (seen := candidate.on_target) and seen.judge.collapsed(seen.predictions):
            yield Finding(candidate.name, COLLAPSED)
