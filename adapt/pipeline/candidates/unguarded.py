"""The papers' way: one model, trained on the source and the method's loss together."""

from collections.abc import Sequence

from uda.adapt.pipeline.candidates.source_only import start_from_class_means
from uda.adapt.pipeline.problem import Candidate, Problem
from uda.adapt.training.batch_norm import adopt_batch_norm


def train(problem: Problem, earlier: Sequence[Candidate]) -> Candidate:
    plan, trainer, target = problem.plan, problem.trainer, problem.target
    if not plan.given:
        start_from_class_means(problem)
    if target and not problem.source:
        adopt_batch_norm(problem.model, target, trainer)
    trainer.fit("Training", problem.model, plan.recipe, problem.source, target, plan.methods)
    return problem.candidate(plan.recipe.method, None if plan.trains_backbone else problem.stored_statistics)
