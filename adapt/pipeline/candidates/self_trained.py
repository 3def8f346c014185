"""The adapted model: trained on the target's pseudo-labels and the method's loss, beside any source."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from uda.adapt.methods.self_training import SelfTraining
from uda.adapt.pipeline.plan import Mode
from uda.adapt.pipeline.problem import Candidate, Problem
from uda.models.added_classes import WithAddedClasses
from uda.models.heads import BottleneckHead

ROUNDS = 6
"""How often the pseudo-labels are renewed while the backbone trains."""


def train(problem: Problem, earlier: Sequence[Candidate]) -> Candidate | None:
    plan, model, head, start = problem.plan, problem.model, problem.model.head, earlier[-1].on_target
    assert start
    # Self-training would make even unrelated images look well classified, so this is asked before it.
    if not problem.trainer.processes.broadcast(start.judge.related):
        return None
    frozen, goals, device = plan.mode is Mode.FROZEN, start.judge.pseudo_labels, problem.trainer.device
    kept = [one.statistics for one in earlier if one.statistics]
    stored = kept[-1] if kept and (frozen or not problem.source) else None

    def label(round_number: int) -> Tensor:
        now = problem.candidate("", stored).on_target if round_number else start
        assert now
        return torch.from_numpy(now.judge.pseudo_labels.probabilities)

    if frozen and isinstance(head, BottleneckHead):
        head.start_afresh(torch.from_numpy(goals.shift))
    elif isinstance(head.classifier, WithAddedClasses):
        features = head.extract(torch.from_numpy(start.outputs.embedding).to(device)).detach()
        head.classifier.start_from(features, label(0).to(device))
    target, rounds, weight = problem.judged_target, 1 if frozen else ROUNDS, goals.weight if frozen else 1.0
    teacher = partial(SelfTraining, label=label, images=len(target), rounds=rounds, weight=weight)
    recipe = replace(plan.recipe, label_smoothing=0.0) if problem.hints.labels else plan.recipe
    problem.trainer.fit("Adapting", model, recipe, problem.source, target, [teacher, *plan.methods], stage=1)
    # A backbone can make any labels look tidy, so the judge from before it trained on them stays.
    name = plan.recipe.method if plan.methods else "pseudo-labels"
    adapted = problem.candidate(name, stored if frozen else None, start.judge)
    if not frozen and adapted.statistics and adapted.on_target:
        return replace(adapted, statistics=adapted.on_target.vouch(adapted.statistics))
    return adapted
