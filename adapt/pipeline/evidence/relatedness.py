"""Whether the target shows the model's classes at all."""

from collections.abc import Iterator, Sequence

from uda.adapt.pipeline.decision import Finding, Reason
from uda.adapt.pipeline.plan import Mode, Plan
from uda.adapt.pipeline.problem import Candidate

UNRELATED = Reason(
    "unrelated",
    "unclear",
    "The target does not seem to show the model's classes, so {baseline} was kept. "
    "Check that these are the images you meant.",
    rules_out=True,
)


def findings(plan: Plan, candidates: Sequence[Candidate]) -> Iterator[Finding]:
    for candidate in candidates if plan.mode not in (Mode.SOURCE_ONLY, Mode.UNGUARDED) else ():
        if candidate.on_target and not candidate.on_target.judge.related:
            yield Finding(candidate.name, UNRELATED)
