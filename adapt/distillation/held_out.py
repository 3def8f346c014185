"""What a student gives up against its teacher, on target images that it has not seen."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import softmax

from uda.adapt.config.settings import Recipe
from uda.adapt.distillation.lessons import Lessons
from uda.adapt.distillation.student import taught
from uda.adapt.distillation.teacher import Teacher
from uda.adapt.training.loop import Trainer
from uda.infer.label_free.statistics import Floats, Indices
from uda.models.network import Tail
from uda.progress import SILENT

_FOLDS, _FOLDS_OF_A_BACKBONE = 10, 3
_HOPELESS = 2.5  # standard errors over the limit
_ENOUGH_SCENES = 1000


@dataclass(frozen=True)
class HeldOut:
    """What students made of the target's images at these `rows`, each of which had been kept from its own."""

    teacher: Teacher
    rows: Indices
    logits: Floats

    @property
    def predictions(self) -> Indices:
        return self.logits.argmax(axis=1)

    @property
    def agreement(self) -> float:
        return float((self.predictions == self.teacher.labels[self.rows]).mean())

    @property
    def scenes(self) -> int:
        return len(np.unique(self.teacher.scenes[self.rows]))

    @cached_property
    def losses(self) -> Floats:
        """For each image, how much likelier the teacher's label is to be right than the student's.

        Both models have a say in that: where a student that never saw the image is sure of another class, the teacher
        is wrong more often than its confidence admits.
        """
        teacher, images = self.teacher, np.arange(len(self.rows))
        if teacher.estimate.vague:  # its confidence is then low because nobody can tell, which excuses nothing
            chances = teacher.outputs.probabilities[self.rows]
        else:
            chances = softmax(np.log(teacher.chances[self.rows].clip(1e-12)) + self.logits, axis=1)
        return chances[images, teacher.labels[self.rows]] - chances[images, self.predictions]

    @property
    def loss(self) -> float:
        """The accuracy that is given up. Half a miss is added, so that a few images cannot show a perfect student."""
        return (max(0.0, float(self.losses.mean())) * self.scenes + 0.5) / (self.scenes + 1)

    @property
    def error(self) -> float:
        """The standard error of `loss`, as if each disagreement won or lost a whole image."""
        return math.sqrt(max(1 - self.agreement, self.loss) / self.scenes)


def held_out(
    untrained: Tail, lessons: Lessons, recipe: Recipe, teacher: Teacher, max_loss: float, trainer: Trainer
) -> HeldOut:
    """Cross-validate, until the loss is known well enough or is plainly too large."""
    folds = deal(teacher, _FOLDS if recipe.tune == "head" else _FOLDS_OF_A_BACKBONE)
    count, quiet = int(folds.max()) + 1, replace(trainer, reporter=SILENT, history={})
    rows, logits = [], []
    for fold in trainer.reporter.track(range(count), "Trying it on held-out images", count):
        rows.append(np.flatnonzero(folds == fold))
        model = taught(untrained, lessons.only(np.flatnonzero(folds != fold)), recipe, quiet)
        with torch.no_grad():
            batches = lessons.examples.subset(torch.from_numpy(rows[-1])).batches(trainer.device)
            logits += [model(batch).cpu().numpy() for batch in batches]
        found = HeldOut(teacher, np.concatenate(rows), np.concatenate(logits))
        if found.scenes >= _ENOUGH_SCENES or found.loss - _HOPELESS * found.error > max_loss:
            break
    return found


def deal(teacher: Teacher, folds: int) -> Indices:
    """Each image's fold. Near-identical images share one, and each has its share of every class."""
    classes = teacher.labels[np.unique(teacher.scenes, return_index=True)[1]]
    return classes.argsort(kind="stable").argsort()[teacher.scenes] % folds
