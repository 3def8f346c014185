"""How each candidate's predictions compare with those of the more cautious ones before it."""

from collections.abc import Iterator, Sequence

from uda.adapt.pipeline.decision import Finding, Reason
from uda.adapt.pipeline.plan import Plan
from uda.adapt.pipeline.problem import Candidate

_REASONS = [
    Reason("better", "improved", "The adapted model is very likely more accurate on the target than {baseline}."),
    Reason("harmful", "unchanged", "Adapting looked harmful, so {baseline} was kept.", rules_out=True),
    Reason("negligible", "unchanged", "Few predictions changed, so expect about the accuracy of {baseline}."),
    Reason("unclear", "unclear", "The adapted model was kept, but it may be no better than {baseline}."),
]
BY_KIND = {reason.code: reason for reason in _REASONS}


def findings(plan: Plan, candidates: Sequence[Candidate]) -> Iterator[Finding]:
    """The comparison with the first candidate comes first, so it gives the verdict. Any of them can rule one out."""
    judged = [(candidate.name, candidate.on_target) for candidate in candidates if candidate.on_target]
    for place, (name, seen) in enumerate(judged):
        for _, earlier in judged[:place]:
            yield Finding(name, BY_KIND[seen.judge.compare(earlier.predictions, seen.predictions).kind])
