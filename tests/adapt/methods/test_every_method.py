import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn

from uda.adapt import Trained, adapt, export
from uda.adapt.config.catalogue import METHOD_SUMMARIES, RECIPE_SUMMARIES
from uda.adapt.config.paper_recipes import SRDA_DIGITS
from uda.adapt.config.recipes import RECIPES
from uda.adapt.data.features import Features
from uda.adapt.methods import METHODS, Setup, Step, find_methods
from uda.adapt.training.loop import Trainer
from uda.images import InputError, Resize, open_images
from uda.models.architecture import Architecture
from uda.models.heads import Head
from uda.models.network import Network, Tail

NAMES = [name for name in METHODS if name != "nwd"]
DOCS = Path(__file__).parents[3] / "docs" / "methods.md"
CPU = torch.device("cpu")


def domain(values, labels=None):
    if labels is None:
        return Features(values, torch.arange(len(values)), torch.empty(0, dtype=torch.long))
    return Features(values, torch.arange(len(values)), labels, classes=[str(label) for label in labels.unique()])


@pytest.mark.parametrize("trouble", ["saturated logits", "identical features", "zero features", "none"])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("name", NAMES)
def test_losses_and_weights_stay_finite(name, classes, trouble, case):
    made = case(name, classes=classes, two_phase=True, class_balance=0.02)
    with torch.no_grad():
        if trouble == "saturated logits":
            for classifier in (made.model.classifier, getattr(made.method, "second", nn.Linear(1, 1))):
                classifier.weight *= 1e5
        elif trouble != "none":
            made.model.head.neck[0].weight.zero_()
        if trouble == "zero features":
            made.model.head.neck[0].bias.zero_()
    assert all(loss.isfinite() for loss in made.update().values())
    assert all(weight.isfinite().all() for weight in [*made.model.parameters(), *made.method.parameters()])


@cache
def shifted_accuracy(name):
    """Three clusters on a circle. The target's are turned, so that the source's boundaries cut through them."""
    torch.manual_seed(0)
    labels = torch.arange(600) % 3

    def clusters(turn):
        angles = torch.deg2rad(120.0 * labels + turn)
        return 2 * torch.stack([angles.cos(), angles.sin()], dim=1) + 0.35 * torch.randn(600, 2)

    source, target = clusters(0), clusters(50)
    neck = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 16), nn.Tanh())
    model = Tail([], Head(neck, 16, nn.Linear(16, 3)))
    recipe = replace(SRDA_DIGITS, method=name, steps=120, batch_size=96, learning_rate=5e-3, discriminator_width=32)
    recipe = replace(recipe, ramp_start=0.2, ramp_end=0.4, schedule="cosine")
    Trainer(CPU).fit("Training", model, recipe, domain(source, labels), domain(target), find_methods(name))
    return (model(target).argmax(dim=1) == labels).float().mean().item()


@pytest.mark.parametrize("name", [*NAMES, "mcc+nwd", "dann+nwd"])
def test_it_beats_source_only_on_a_shifted_problem(name):
    assert shifted_accuracy(name) > shifted_accuracy("source-only") + 0.05


@pytest.mark.parametrize("tune", ["head", 1, "all"])
def test_every_method_trains_every_depth_and_leaves_the_rest_frozen(tune):
    torch.manual_seed(0)
    network = Network(Architecture("test_vit", "bottleneck", Resize(32), tune), 3)
    start = {key: value.clone() for key, value in network.state_dict().items()}
    with torch.no_grad():
        inputs = network.prefix()(torch.randint(256, (24, 32, 32, 3), dtype=torch.uint8))
    model, labels, target = network.tail().train(), torch.arange(12) % 3, inputs[12:]
    recipe = replace(SRDA_DIGITS, steps=2, batch_size=4, optimiser="sgd", discriminator_width=8)

    for name in NAMES:  # by its own terms alone, since the source loss would move the weights without them
        step = Step(model, recipe, 0.5, inputs[:12], labels, target, target, torch.arange(12))
        method = METHODS[name](Setup(recipe, model, 3))
        terms = method.loss(step) + sum(phase.loss for phase in list(method.phases(step))[-1:])
        assert torch.autograd.grad(terms, model.extractor_parameters()[0])[0].any(), name

    methods = find_methods("+".join(NAMES))
    Trainer(CPU).fit("Training", model, recipe, domain(inputs[:12], labels), domain(target), methods)
    weights = network.state_dict()
    assert weights.keys() == start.keys(), "a method left layers of its own in the model"
    first, last = "backbone.model.patch_embed.proj.weight", "backbone.model.norm.weight"
    assert [not torch.equal(weights[key], start[key]) for key in (first, last)] == [tune == "all", tune != "head"]


@pytest.mark.parametrize(("recipe", "tune"), [("default", "head"), ("daln", 1), ("srda-digits", "all")])
def test_all_the_methods_at_once_make_a_model_that_exports(recipe, tune, patterns, tiny_backbone):
    options = {} if recipe == "srda-digits" else tiny_backbone("test_resnet")
    config = {"guard": False, "tune": tune, "steps": 3, "batch_size": 4, "discriminator_width": 8}
    run = adapt(patterns.source, patterns.target, "+".join(NAMES), recipe=recipe, config=config, **options).run
    assert export(run).checked_images


def test_a_method_that_moves_g_refuses_a_model_with_none(patterns, tiny_backbone):
    with pytest.raises(InputError, match="on a frozen backbone has none"):
        adapt(patterns.source, patterns.target, recipe="srda-office", tune="head", **tiny_backbone("test_resnet"))


@pytest.mark.parametrize("name", ["srda", "mcc+", "mcc+source-only", ""])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(InputError, match=r"Unknown method.*daln"):
        find_methods(name)


def test_the_command_and_the_docs_list_every_method_and_recipe(uda):
    assert METHOD_SUMMARIES.keys() == {"auto", "source-only", *METHODS}
    assert RECIPE_SUMMARIES.keys() == RECIPES.keys()
    listed = [line.split()[0] for line in uda("methods").stdout.splitlines() if line.startswith(" ")]
    assert listed == [*METHOD_SUMMARIES, *RECIPE_SUMMARIES]
    assert json.loads(uda("methods", "--json").stdout)["methods"] == METHOD_SUMMARIES
    assert [name for name in listed if f"`{name}`" not in DOCS.read_text(encoding="utf-8")] == []


def test_the_docs_own_method_runs_as_written(patterns):
    [example] = re.findall(r"```python\n(.*?)```", DOCS.read_text(encoding="utf-8"), re.DOTALL)
    assert len(example.splitlines()) < 30
    Path("synthetic").symlink_to(patterns.source)
    Path("real").symlink_to(patterns.target)
    names = {}
    exec(example, names)
    run = names["result"].run
    assert names["result"].method == "ConfidentAndDiverse"
    stages = json.loads((run / "history.json").read_text())
    assert any(entry["target_loss"] for history in stages.values() for entry in history)
    trained = Trained.load(run)
    records = list(trained.records(open_images(patterns.labelled, labels=True)))
    assert sum(trained.metadata.classes[r.outputs.probabilities.argmax()] == r.label for r in records) > 0.8 * len(
        records
    )


@pytest.mark.parametrize("joint_head", [True, False])
def test_a_joint_head_shares_the_statistics_of_its_batch_norm(joint_head, case):
    made = case("dann", joint_head=joint_head)
    made.model.head.neck = neck = torch.nn.Sequential(torch.nn.Linear(5, 6), torch.nn.BatchNorm1d(6, momentum=1.0))
    step = made.step
    gap = (step.source.features.mean(dim=0) - step.target.features.mean(dim=0)).norm()
    assert (gap > 0.5) if joint_head else (gap < 1e-5)
    if joint_head:  # so what is served has the statistics that were trained with
        both = torch.cat([step.source_inputs, step.target_inputs])
        torch.testing.assert_close(neck[1].running_mean, neck[0](both).mean(dim=0))
