"""Choose each constant of the pseudo-labels and the judge again without one set, and measure on that set.

It works on the default backbone's cached features, and the pseudo-labels stand in for the adapted model.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.metrics import mean_pinball_loss, recall_score

from uda.adapt.config.recipes import DEFAULT
from uda.adapt.pipeline.candidates import source_only
from uda.adapt.pipeline.evidence.gain import BY_KIND
from uda.adapt.pipeline.hints import Hints
from uda.adapt.pipeline.plan import Plan
from uda.adapt.pipeline.problem import Candidate, Problem
from uda.adapt.training.loop import Trainer
from uda.infer.label_free import tuned
from uda.infer.label_free.estimate import Judge
from uda.infer.label_free.statistics import ClassStatistics, Floats, Indices
from uda.models.heads import BottleneckHead
from uda.models.network import Tail

from .cases import FIELD, SUITE, Case
from .features import CPU, labelled
from .trust import FIELD_GAIN, SHIFT_GAIN, change, figures, markdown, side_by_side

CONSTANTS = {name: value for name, value in vars(tuned).items() if name.isupper()}
STEP = 1.5
"""Each constant is tried this many times smaller and larger. One that lies between 0 and 1 is moved by its odds."""


@dataclass(frozen=True)
class Embedded:
    statistics: ClassStatistics | None
    embeddings: Floats
    probabilities: Floats
    """The source-only model's."""
    truth: Indices

    @classmethod
    def of(cls, case: Case, data: Path) -> "Embedded":
        source, target, _ = case.inputs(data, data)
        images, classes, trained = labelled(target), labelled(source).classes, _source_only(source)
        probabilities = trained.model(images.values()).softmax(dim=1).detach().numpy()
        truth = np.array([classes.index(name) for name in images.classes])[images.labels.numpy()]
        return cls(trained.statistics, images.values().numpy(), probabilities, truth)

    def run(self, constants: Mapping[str, float]) -> dict[str, Any]:
        with patch.multiple(tuned, **CONSTANTS | dict(constants)):
            judge, before = Judge(self.statistics, self.embeddings, self.probabilities), self.probabilities.argmax(1)
            after = judge.pseudo_labels.probabilities.argmax(axis=1) if judge.related else before
            reason = BY_KIND[judge.compare(before, after).kind]
            after = before if reason.rules_out else after
            estimate = judge.estimate(after)
        return {
            "source_only_accuracy": (before == self.truth).mean(),
            "accuracy": (after == self.truth).mean(),
            "by_class": recall_score(self.truth, after, labels=np.unique(self.truth), average="macro"),
            "verdict": reason.verdict,
            "estimated_accuracy": asdict(estimate),
        }


@cache
def _source_only(folder: Path) -> Candidate:
    source = labelled(folder)
    model = Tail([], BottleneckHead(source.store.shape[1], len(source.classes)))
    plan = Plan.of(replace(DEFAULT, tune="head"), [])
    return source_only.train(Problem(plan, model, source, None, Trainer(CPU), Hints(source.classes)), [])


def cost(run: Mapping[str, Any]) -> float:
    """Errors, a poor interval, and a verdict that hides a gain or, ten times worse, promises one that is a loss."""
    ends = zip((run["estimated_accuracy"][end] for end in ("low", "high")), (0.05, 0.95), strict=True)
    interval = sum(mean_pinball_loss([run["accuracy"]], [end], alpha=level) for end, level in ends)
    verdict = max(0, -change(run)) if run["verdict"] == "improved" else max(0, change(run)) / 10
    return 1 - (run["accuracy"] + run["by_class"]) / 2 + interval + verdict


def alternatives(value: float) -> Iterator[float]:
    for factor in (1 / STEP, STEP):
        yield factor * value / (1 - value + factor * value) if value < 1 else type(value)(round(factor * value, 2))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.constants", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds <set>/<domain>/<class>/<image>")
    data = parser.parse_args().data.absolute()

    cases = {case: Embedded.of(case, data) for case in FIELD + SUITE}
    shipped, costs = {case: one.run({}) for case, one in cases.items()}, {}
    for name, value in CONSTANTS.items():
        print(name, file=sys.stderr)
        costs[name] = {value: {case: cost(run) for case, run in shipped.items()}} | {
            other: {case: cost(one.run({name: other})) for case, one in cases.items()} for other in alternatives(value)
        }

    def best_without(dataset: str, tried: Mapping[float, Mapping[Case, float]]) -> float:
        return min(tried, key=lambda value: mean(c for case, c in tried[value].items() if case.dataset != dataset))

    sets = {case.dataset for case in cases}
    refitted = {dataset: {name: best_without(dataset, tried) for name, tried in costs.items()} for dataset in sets}
    left_out = {case: one.run(refitted[case.dataset]) for case, one in cases.items()}
    columns = {
        f"{suite}, {name}": figures([runs[case] for case in chosen], gain)
        for suite, chosen, gain in (("Field", FIELD, FIELD_GAIN), ("Shift", SUITE, SHIFT_GAIN))
        for name, runs in (("as shipped", shipped), ("set left out", left_out))
    }
    print(markdown(side_by_side(f"{len(CONSTANTS)} constants", columns)))


if __name__ == "__main__":
    main()
