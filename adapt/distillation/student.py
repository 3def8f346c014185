"""Training one student."""

from dataclasses import replace
from functools import partial

import torch

from uda.adapt.config.settings import Recipe
from uda.adapt.distillation.lessons import Lessons
from uda.adapt.methods.distillation import Distillation
from uda.adapt.training.loop import Trainer
from uda.models.heads import BottleneckHead
from uda.models.network import Tail


def taught(untrained: Tail, lessons: Lessons, recipe: Recipe, trainer: Trainer) -> Tail:
    """A copy of the model, which has learnt the lessons."""
    model, examples, source = untrained.snapshot(), lessons.examples, lessons.source
    if recipe.tune == "head":
        assert isinstance(model.head, BottleneckHead)
        embeddings = examples.values()
        # Standardised on the target, which is all that it will serve, and with no templates to start from.
        model.head.start_from(embeddings, torch.zeros(lessons.goals.shape[1], embeddings.shape[1]))
    elif source is None:  # or the loop would hold the classifier as it is
        source = replace(examples, labels=lessons.goals.argmax(dim=1))
    trainer.fit("Teaching the student", model, recipe, source, examples, [partial(Distillation, goals=lessons.goals)])
    return model
