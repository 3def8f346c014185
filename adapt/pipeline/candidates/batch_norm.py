"""The given model with the target's batch-norm statistics, and no training."""

from collections.abc import Sequence
from dataclasses import replace

from uda.adapt.pipeline.problem import Candidate, Problem
from uda.adapt.training.batch_norm import adopt_batch_norm


def train(problem: Problem, earlier: Sequence[Candidate]) -> Candidate | None:
    if not adopt_batch_norm(problem.model, problem.judged_target, problem.trainer):
        return None
    # The statistics are near enough to judge by, but are not those of this backbone, so they do not ship with it.
    return replace(problem.candidate("batch-norm", earlier[-1].statistics), statistics=None)
