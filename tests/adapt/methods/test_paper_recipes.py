import json
from pathlib import Path

import pytest
import torch

from uda.adapt import Trained, adapt
from uda.adapt.config.paper_recipes import PAPER_RECIPES
from uda.images import Resize, open_images
from uda.models.architecture import Architecture
from uda.models.backbones import check_backbone
from uda.models.network import Network

ROOT = Path(__file__).parents[3]


def list_file(folder, name):
    """The `path label` form in which the benchmarks are shipped."""
    classes = sorted(folder.iterdir())
    lines = [f"{file} {index}\n" for index, members in enumerate(classes) for file in sorted(members.iterdir())[:6]]
    Path(name).write_text("".join(lines))
    return name


@pytest.mark.parametrize(
    ("name", "size", "layers"),
    [("digits", 28, [768, 100, 100, 10]), ("svhn", 32, [3072, 2048, 10]), ("signs", 40, [6400, 512, 43])],
)
def test_the_small_networks_have_the_papers_widths(name, size, layers):
    head = Network(Architecture(f"{name}-cnn", name, Resize(size), "all"), layers[-1]).head
    dense = [layer.out_features for layer in head.classifier.modules() if isinstance(layer, torch.nn.Linear)]
    assert [head.width, *dense] == layers


@pytest.mark.parametrize("name", PAPER_RECIPES)
def test_a_recipe_trains_from_list_files_in_one_stage(name, patterns, tiny_backbone):
    check_backbone(PAPER_RECIPES[name].backbone)
    options = tiny_backbone("test_resnet") if "resnet" in PAPER_RECIPES[name].backbone else {}
    source, target = list_file(patterns.source, "source.txt"), list_file(patterns.labelled, "target.txt")
    result = adapt(source, target, recipe=name, steps=2, batch_size=4, **options)
    assert result.shipped == PAPER_RECIPES[name].method
    [history] = json.loads((result.run / "history.json").read_text()).values()
    assert history[-1]["target_loss"] != 0


def test_the_benchmark_gives_what_adapt_gives_and_trains_nothing_twice(patterns, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    from bench.papers.__main__ import parse, run

    digits, out = tmp_path / "digits", tmp_path / "out"
    digits.mkdir()
    for name, folder in {
        "mnist-train": patterns.source,
        "usps-train": patterns.target,
        "usps-test": patterns.labelled,
    }.items():
        (digits / name).symlink_to(folder)
    config = tmp_path / "small.toml"
    config.write_text("batch_size = 8\nsteps = 20\n")

    def bench(study):
        options = ["--pairs", "mnist-usps", "--methods", "srda-g", "--config", config, "--out", out]
        run(parse([str(word) for word in (study, tmp_path, *options)]))
        return capsys.readouterr().out

    table = bench("methods")
    assert bench("noise") == table == (out / "methods-digits.md").read_text(encoding="utf-8")
    assert (out / "noise-digits.png").stat().st_size
    [line] = (out / "results.jsonl").read_text().splitlines()

    trained = Trained.load(adapt(patterns.source, patterns.target, recipe="srda-digits", config=config).run)
    records = list(trained.records(open_images(patterns.labelled, labels=True)))
    right = [trained.metadata.classes[record.outputs.probabilities.argmax()] == record.label for record in records]
    assert f"| `srda-g` | {100 * sum(right) / len(right):.1f} (94.8) |" in table
    lsd = sum(record.outputs.lsd for record in records) / len(records)
    assert json.loads(line)["result"]["lsd"] == pytest.approx(lsd, rel=1e-3)


@pytest.mark.parametrize("method", ["dann", "mdd"])
def test_a_short_digit_run_is_the_beginning_of_a_long_one(method, patterns, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.papers.lab import Experiment, Lab, Pair

    lab, pair = Lab(patterns.source.parent, tmp_path, "cpu"), Pair("", "source", "target", "labelled")
    settings = {"batch_size": 4, "discriminator_width": 8}
    short, long = (
        lab.measure(Experiment(pair, f"{method}-digits", settings | {"steps": steps}, epoch_steps=10))
        for steps in (10, 20)
    )
    assert long.epochs == [short.accuracy, long.accuracy]
    assert short.lsd in [lsd for _, _, lsd in long.curve]
