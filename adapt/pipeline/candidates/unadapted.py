"""For a run that was adapted before: the model that it was adapted from. One camera's quirks do not suit the next."""

from collections.abc import Sequence

from uda.adapt.pipeline.problem import Candidate, Problem


def train(problem: Problem, earlier: Sequence[Candidate]) -> Candidate | None:
    if problem.unadapted is None:
        return None
    problem.model.load_state_dict(problem.unadapted.model.state_dict())
    return problem.candidate("unadapted", problem.unadapted.statistics)
