"""Run one of the papers' tables or studies, and write it as a table and a plot."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from uda.adapt.config.settings import read_config
from uda.images import InputError, RunError

from .lab import Experiment, Lab
from .report import plot, table
from .studies import STUDIES
from .suites import SUITES


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.papers", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("data", type=Path, help="holds <set>/<domain>/<class>/<image>")
    parser.add_argument("--suite", choices=SUITES, help="the benchmark to run the study on")
    parser.add_argument("--pairs", nargs="+", metavar="PAIR", help="only these, such as a-w or mnist-usps")
    parser.add_argument("--methods", nargs="+", metavar="NAME", help="only the rows of these methods")
    parser.add_argument("--steps", type=int, help="in place of the suite's")
    parser.add_argument("--config", type=Path, help="a TOML file of settings, in place of the suite's")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--bf16", action="store_true", help="train the head and the discriminators in bf16 too")
    parser.add_argument("--out", type=Path, default=Path("runs/papers"), help="results that are here are not run again")
    parser.add_argument("--no-training", action="store_true", help="report only the results that are in --out")
    return parser.parse_args(arguments)


def run(options: argparse.Namespace) -> None:
    study = STUDIES[options.study]
    suite_name = options.suite or study.suite
    suite = SUITES[suite_name]
    pairs = {pair.name.lower().replace("→", "-"): pair for pair in suite.pairs}
    for asked, known in ((options.pairs, list(pairs)), (options.methods, [row.method for row in study.rows])):
        if unknown := set(asked or ()) - set(known):
            raise InputError(f"This study has no '{min(unknown)}'. Choose from {', '.join(dict.fromkeys(known))}.")
    if options.pairs:  # the published means are over every pair
        published = {name: {k: v for k, v in row.items() if k != "Mean"} for name, row in suite.published.items()}
        suite = replace(suite, pairs=[pairs[name] for name in options.pairs], published=published)
    rows = [row for row in study.rows if not options.methods or row.method in options.methods]
    if suite.recipe == "default" and (study.plot == "curves" or any(row.target_images for row in rows)):
        raise InputError(f"The study {options.study} needs a suite with a paper's recipe.")
    settings = {**suite.settings, **(read_config(options.config) if options.config else {})}
    if options.steps is not None:
        settings["steps"] = options.steps

    lab = Lab(options.data, options.out, options.device, train=not options.no_training, bf16=options.bf16)
    results = []
    for row in rows:
        varied = {**settings, "method": row.method, **row.settings}
        recipe = suite.recipe.format(method=row.method)
        experiments = [Experiment(pair, recipe, varied, row.target_images, suite.epoch_steps) for pair in suite.pairs]
        results.append((row, {experiment.pair.name: lab.measure(experiment) for experiment in experiments}))
    text, name = table(study, suite, results), f"{options.study}-{suite_name}"
    (options.out / f"{name}.md").write_text(text, encoding="utf-8")
    plot(study, results, options.out / f"{name}.png")
    print(text, end="")


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # weight decay leaves values so small that a CPU is slow on them
    try:
        run(parse(sys.argv[1:]))
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
