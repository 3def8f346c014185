"""How each candidate's predictions compare with those of the more cautious ones before it."""

from collections.abc import Iterator, Sequence

from uda.adapt.pipeline.decision import Finding, Reason
from uda.adapt.pipeline.plan import Mode, Plan
from uda.adapt.pipeline.problem import Candidate

HARM = 0.02
"""The estimated loss of accuracy that rules a candidate out."""
HARMFUL = Reason("harmful", "unchanged", "Adapting looked harmful, so {baseline} was kept.", rules_out=True)
REASONS = {
    "improved": Reason("better", "improved", "The adapted model is very likely more accurate than {baseline}."),
    "unchanged": Reason("negligible", "unchanged", "Few predictions changed. Expect the accuracy of {baseline}."),
    "unclear": Reason("doubtful", "unclear", "The adapted model was kept, but it may be no better than {baseline}."),
}


def findings(plan: Plan, candidates: Sequence[Candidate]) -> Iterator[Finding]:
    judged = [(candidate.name, candidate.on_target) for candidate in candidates if candidate.on_target]
    for place, (name, seen) in enumerate(judged[1:], start=1):
        judge, first, last = seen.judge, judged[0][1].predictions, judged[place - 1][1].predictions
        # A backbone that trains with no source may stray from its judge as far as there were errors to fix.
        leeway = max(HARM, (1 - judge.estimate(last).value) / 2) if plan.mode is Mode.SOURCE_FREE else HARM
        if judge.gain(first, seen.predictions) < -HARM or judge.gain(last, seen.predictions) < -leeway:
            yield Finding(name, HARMFUL)
        yield Finding(name, REASONS[judge.verdict(first, seen.predictions)])
