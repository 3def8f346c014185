"""The model from before adapting: trained on the source alone, or given."""

from collections.abc import Sequence

import torch

from uda.adapt.config.settings import SOURCE_ONLY
from uda.adapt.pipeline.problem import Candidate, Problem
from uda.infer.label_free.statistics import ClassStatistics
from uda.models.heads import BottleneckHead
from uda.models.small import SMALL_NETWORKS


def train(problem: Problem, earlier: Sequence[Candidate]) -> Candidate:
    if not problem.plan.given:
        start_from_class_means(problem)
        problem.trainer.fit("Training on the source", problem.model, problem.plan.recipe, problem.source)
        # Only now, so that the model is the one that `uda train` gives.
        problem.model.head.add_classes(len(problem.hints.classes) - problem.model.count_classes())
    return problem.candidate(SOURCE_ONLY, problem.stored_statistics)


def start_from_class_means(problem: Problem) -> None:
    """A new default head on a pretrained backbone begins as a nearest-class-mean classifier."""
    head, known = problem.model.head, problem.known
    if known and isinstance(head, BottleneckHead) and problem.plan.recipe.backbone not in SMALL_NETWORKS:
        embeddings = problem.embed(known)
        templates = ClassStatistics.of(embeddings.numpy(), known.labels.numpy()).templates()
        head.start_from(embeddings, torch.from_numpy(templates))
