"""Labels on the field suite, ten a round, as a script would give them: `adapt`, `sample`, `adapt --labels`, ...

Runs what is missing from the results file, then prints the table. Accuracy is on the images left unlabelled.
"""

import argparse
import csv
import json
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import StandardScaler

from uda.adapt import Result, adapt, evaluate, label, sample
from uda.adapt.storage.record import open_run
from uda.infer.stream import content_digest
from uda.progress import Reporter

from .cases import FIELD, Case
from .features import labelled

ROUND, STOPS = 10, (20, 50)
BASELINE_DRAWS, BASELINE_WEIGHT = 5, 10
Figures = dict[str, Any]


def ladder(source: Path, target: Path, *, page: bool) -> Iterator[tuple[str, Figures]]:
    result = first = adapt(source, target)
    yield "No labels", _measured(result, target)
    # With no source, a backbone that trained in the first run stays as it is, so every round takes seconds.
    frozen = open_run(first.run).record.architecture.tune == "head"
    teach, rows = partial(adapt, source if frozen else None, target, model=first.run), []
    if page:
        taught = label(first.run, "page.csv", count=STOPS[0], browser=False, reporter=Labeller(target))
        yield f"`uda label`, {STOPS[0]} labels", _measured(taught, target)
    for count in range(ROUND, STOPS[-1] + 1, ROUND):
        with sample(model=result.run, out=f"{count}.csv", count=ROUND, pick="informative").path.open() as sheet:
            rows += [(row["file"], Path(row["file"]).parent.name) for row in csv.DictReader(sheet)]
        result = teach(labels=_written(rows))
        if count in STOPS:
            yield f"{count} labels", _measured(result, target)
        if count == STOPS[0]:
            chance, slipped = random.Random(target.name), list(rows)
            file, right = rows[place := chance.randrange(count)]
            slipped[place] = file, chance.choice(sorted({folder.name for folder in source.iterdir()} - {right}))
            yield f"{count} labels, one wrong", _measured(teach(labels=_written(slipped)), target)


class Labeller(Reporter):
    """Answers `uda label` through the requests that its page makes, once it is told the address."""

    def __init__(self, target: Path) -> None:
        self._truth = {content_digest(file.read_bytes()).hex(): file.parent.name for file in target.glob("*/*")}

    def note(self, text: str) -> None:
        if not text.startswith("Label at "):
            return

        def ask(path: str, sent: dict[str, object] | None = None) -> Any:
            connection = HTTPConnection(urlsplit(text.split()[-1]).netloc)
            body = None if sent is None else json.dumps(sent)
            connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())

        index, state = {one["name"]: one["index"] for one in ask("/classes")["classes"]}, ask("/state")
        while state["stage"] == "asking":
            state = ask("/answer", {"image": state["image"], "label": index[self._truth[state["image"]]]})
        ask("/finish", {})


def baseline(source: Path, target: Path) -> Iterator[tuple[str, Figures]]:
    """What a user would do instead: add random labelled images to the source, and fit logistic regression."""
    known, new = labelled(source), labelled(target)
    scaler = StandardScaler().fit(known.values().numpy())
    values, others = (scaler.transform(side.values().numpy()) for side in (known, new))
    labels, truth = (np.array(side.classes)[side.labels.numpy()] for side in (known, new))
    for count in STOPS:
        figures = []
        for seed in range(BASELINE_DRAWS):
            told, rest = np.split(np.random.default_rng(seed).permutation(len(new)), [count])
            weights = np.r_[np.ones(len(known)), np.full(count, BASELINE_WEIGHT)]
            model = LogisticRegression(C=0.01, max_iter=1000)
            predicted = model.fit(np.r_[values, others[told]], np.r_[labels, truth[told]], weights).predict(
                others[rest]
            )
            by_class = recall_score(truth[rest], predicted, labels=np.unique(truth[rest]), average="macro")
            figures.append(((predicted == truth[rest]).mean(), by_class))
        accuracy, by_class = np.mean(figures, axis=0)
        yield f"Logistic regression, {count} random labels", {"accuracy": accuracy, "by_class": by_class}


def _written(rows: list[tuple[str, str]]) -> str:
    with Path("labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("file", "label"), *rows])
    return "labels.csv"


def _measured(result: Result, target: Path) -> Figures:
    found, estimate = evaluate(target, result.run), result.estimated_accuracy
    assert estimate and found.taught == result.labels
    return {
        "accuracy": found.accuracy,
        "by_class": found.mean_class_accuracy,
        "inside": estimate.low <= found.accuracy <= estimate.high,
        "width": estimate.high - estimate.low,
        "calibration_error": found.calibration_error,
        "verdict": result.verdict,
        "seconds": result.seconds,
    }


def table(results: dict[str, dict[str, Figures]]) -> str:
    rows = defaultdict(list)
    for case in results.values():
        for name, figures in case.items():
            rows[name].append(figures)
    lines = [
        f"| {len(results)} cases | Accuracy | Mean class accuracy | Worst case | Truth inside the interval | "
        "Its mean width | Calibration error |",
        "|---" * 7 + "|",
    ]
    for name, cases in rows.items():
        column = {key: np.array([case[key] for case in cases]) for key in cases[0]}
        cells = [
            f"{100 * value:.1f}"
            for value in (*map(np.mean, (column["accuracy"], column["by_class"])), column["accuracy"].min())
        ]
        if "inside" in column:
            cells += [f"{column['inside'].sum()} of {len(cases)}", f"{100 * column['width'].mean():.1f}"]
            cells.append(f"{column['calibration_error'].mean():.3f}")
        lines.append(f"| {name} | {' | '.join(cells + [''] * (6 - len(cells)))} |")
    return "\n".join(lines)


def measure(case: Case, data: Path, *, page: bool) -> dict[str, Figures]:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        source, target, _ = case.inputs(data, Path(scratch))
        return dict([*ladder(source, target, page=page), *baseline(source, target)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.few_labels", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds <set>/<domain>/<class>/<image>")
    parser.add_argument("--results", type=Path, default=Path("build/few-labels.jsonl"))
    parser.add_argument("--shard", default="1/1", help="such as 2/4; processes may share one results file")
    parser.add_argument("--page", action="store_true", help="also answer `uda label`, which picks one at a time")
    options = parser.parse_args()
    number, total = map(int, options.shard.split("/"))

    def done() -> dict[str, dict[str, Figures]]:
        return dict(map(json.loads, options.results.read_text(encoding="utf-8").splitlines()))

    options.results.parent.mkdir(parents=True, exist_ok=True)
    with options.results.open("a", encoding="utf-8") as file:
        # A pair's two cases go to one process, so that each gets as many of the quick dominant ones.
        for case in (case for place, case in enumerate(FIELD) if place // 2 % total == number - 1):
            if (name := f"{case.dataset}/{case.name}") not in done():
                print(name, file=sys.stderr)
                print(
                    json.dumps([name, measure(case, options.data.absolute(), page=options.page)]), file=file, flush=True
                )
    print(table(done()))


if __name__ == "__main__":
    main()
