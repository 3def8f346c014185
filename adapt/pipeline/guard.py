"""The heart of a run: train the candidates, weigh the evidence, and keep one."""

from dataclasses import dataclass

from uda.adapt.pipeline.calibrating import calibrate
from uda.adapt.pipeline.candidates import STEPS
from uda.adapt.pipeline.decision import Reason, select
from uda.adapt.pipeline.evidence import EVIDENCE
from uda.adapt.pipeline.plan import Mode
from uda.adapt.pipeline.problem import Candidate, Problem


@dataclass(frozen=True)
class Outcome:
    shipped: Candidate
    reason: Reason
    source_only: Candidate | None
    """What it was compared with."""


def fit(problem: Problem) -> Outcome:
    plan, candidates = problem.plan, list[Candidate]()
    for step in STEPS:
        if plan.mode in step.modes and (candidate := step.train(problem, candidates)):
            candidates.append(candidate)
    findings = [finding for evidence in EVIDENCE for finding in evidence(plan, candidates)]
    by_name = {candidate.name: candidate for candidate in candidates}
    decision = problem.trainer.processes.broadcast(select(list(by_name), findings))
    shipped = by_name[decision.shipped]
    source_only = candidates[0] if problem.target and plan.mode is not Mode.UNGUARDED else None
    for kept in {one.name: one for one in (source_only, shipped) if one}.values():
        calibrate(problem, kept)
    return Outcome(shipped, decision.reason, source_only)
