"""The adapted model: trained on the target's pseudo-labels and the method's loss, beside any source."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from uda.adapt.methods.self_training import SelfTraining
from uda.adapt.pipeline.plan import Mode
from uda.adapt.pipeline.problem import Candidate, Problem
from uda.infer.label_free.estimate import Judge
from uda.models.heads import BottleneckHead

ROUNDS = 6
"""How often the pseudo-labels are renewed while the backbone trains."""
EVEN_WEIGHT = 0.15
"""Their weight on a head when the classes look even: the methods are then safe, and can beat them."""


def train(problem: Problem, earlier: Sequence[Candidate]) -> Candidate | None:
    plan, model, start = problem.plan, problem.model, earlier[-1].on_target
    assert start
    # Self-training would make even unrelated images look well classified, so this is asked before it.
    if not problem.trainer.processes.broadcast(start.judge.related):
        return None

    def label(round_number: int) -> Tensor:
        if not round_number:
            return torch.from_numpy(start.judge.labels)
        outputs = problem.outputs()
        return torch.from_numpy(Judge(problem.statistics(), outputs.embedding, outputs.probabilities).labels)

    rounds, weight = ROUNDS, 1.0
    if plan.mode is Mode.FROZEN:
        rounds, weight = 1, 1 + (EVEN_WEIGHT - 1) * start.judge.reference.evenness
        if isinstance(model.head, BottleneckHead):
            model.head.start_afresh(torch.from_numpy(start.judge.reference.shift))
    target = problem.judged_target
    teacher = partial(SelfTraining, label=label, images=len(target), rounds=rounds, weight=weight)
    problem.trainer.fit("Adapting", model, plan.recipe, problem.source, target, [teacher, *plan.methods], stage=1)
    # With no source to answer to, a backbone can make any labels look tidy, so the judge from before it trained stays.
    judge = None if plan.mode is Mode.TUNED else start.judge
    return problem.candidate(plan.recipe.method, problem.statistics() if problem.source else None, judge)
