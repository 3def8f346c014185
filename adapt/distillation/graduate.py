"""A student that passed, with what every run's model has: a confidence, and the statistics that `score` needs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from uda.adapt.config.settings import STUDENT
from uda.adapt.distillation.held_out import HeldOut
from uda.adapt.distillation.teacher import Teacher
from uda.adapt.pipeline.problem import Candidate, Problem
from uda.adapt.training.calibration import Seen, fit_confidence
from uda.infer.label_free.statistics import ClassStatistics, Floats
from uda.text import listed

_FEWEST_OF_A_CLASS, _LEAST_FOUND = 5, 0.7


def finished(problem: Problem, trial: HeldOut) -> Candidate:
    """The problem's model, which has been taught, ready to be saved."""
    assert problem.target and problem.empty
    teacher, embeddings = trial.teacher, problem.embed(problem.target).numpy()
    # Held-out logits, since a student is surer of the images that it was taught than it will be of new ones.
    seen = Seen(embeddings[trial.rows], trial.logits, teacher.chances[trial.rows, trial.predictions])
    empty, unknown = problem.embed(problem.empty).numpy(), teacher.metadata.unknown
    problem.model.head.confidence = fit_confidence(None, seen, empty, unknown=unknown).to(problem.trainer.device)

    vouched = max(0.0, teacher.estimate.low - trial.loss), max(0.0, teacher.estimate.value - trial.loss)
    statistics = replace(_statistics(teacher, embeddings), specialised=problem.plan.specialised, vouched=vouched)
    return problem.candidate(STUDENT, statistics)


def _statistics(teacher: Teacher, embeddings: Floats) -> ClassStatistics:
    """Of the target under the teacher's labels. A class that it lacks stands among the images that came nearest."""
    named = len(teacher.metadata.classes) - teacher.metadata.unknown
    kept, absent = teacher.labels < named, np.setdiff1d(np.arange(named), teacher.labels)
    stand_ins = teacher.outputs.probabilities[:, absent].T.clip(1e-6) @ embeddings
    return ClassStatistics.of(np.concatenate([embeddings[kept], stand_ins]), np.append(teacher.labels[kept], absent))


def missed_classes(trial: HeldOut) -> Iterator[str]:
    """A class can be so rare that losing it costs little accuracy, and still be the one that matters."""
    labels, classes = trial.teacher.labels[trial.rows], trial.teacher.metadata.classes
    counts, found = np.bincount(labels), np.bincount(labels, trial.predictions == labels)
    if len(missed := np.flatnonzero((counts >= _FEWEST_OF_A_CLASS) & (found < _LEAST_FOUND * counts))):
        yield (
            f"The student finds only {found[missed].sum():.0f} of the {counts[missed].sum()} held-out images that its "
            f"teacher calls {listed([classes[index] for index in missed])}. If those matter, keep the teacher."
        )
