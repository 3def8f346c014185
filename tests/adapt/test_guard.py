"""The guard, on embeddings whose classes are known."""

from dataclasses import replace

import torch
from torch.nn import functional

from uda.adapt.config.recipes import DEFAULT
from uda.adapt.data.features import Features
from uda.adapt.methods import Method, find_methods
from uda.adapt.pipeline.guard import fit
from uda.adapt.pipeline.hints import Hints
from uda.adapt.pipeline.plan import Plan
from uda.adapt.pipeline.problem import Problem
from uda.adapt.training.loop import Trainer
from uda.models.heads import BottleneckHead
from uda.models.network import Tail

CLASSES, WIDTH = 8, 256


def outcome(target_labels, methods, *, push=0.9, unrelated=False, **settings):
    """The outcome, and the true accuracy of what ships."""
    torch.manual_seed(0)
    means = torch.randn(CLASSES, WIDTH) + 2 * torch.randn(WIDTH)
    labels = torch.arange(400) % CLASSES
    source = Features(means[labels] + 2 * torch.randn(400, WIDTH), torch.arange(400), labels, classes=list("abcdefgh"))
    values = push * (means[0] - means.mean(0)) + 2 * torch.randn(len(target_labels), WIDTH)
    values += 0 if unrelated else means[target_labels]
    target = Features(values, torch.arange(len(values)), labels[:0])
    model = Tail([], BottleneckHead(WIDTH, CLASSES))
    plan = Plan.of(replace(DEFAULT, tune="head", **settings), methods, given=False, has_source=True)
    result = fit(Problem(plan, model, source, target, Trainer(torch.device("cpu")), Hints(source.classes)))
    return result, float((result.shipped.model(values).argmax(1) == target_labels).float().mean())


EVEN, PARTIAL = torch.arange(400) % CLASSES, torch.arange(300) % 2 + 3


def estimate(candidate):
    return candidate.on_target.judge.estimate(candidate.on_target.predictions)


def test_a_gain_under_a_shift_is_made_and_told():
    result, after = outcome(EVEN, find_methods("auto"), method="auto")
    assert outcome(EVEN, [])[1] + 0.1 < after > 0.97
    assert (result.shipped.name, result.reason.verdict) == ("auto", "improved")
    assert estimate(result.shipped).value > estimate(result.source_only).value + 0.1


def test_a_target_that_lacks_most_classes_gains():
    assert outcome(PARTIAL, [])[1] + 0.1 < outcome(PARTIAL, find_methods("daln"))[1] > 0.97


class Ruinous(Method):
    def loss(self, step):
        return 20 * functional.cross_entropy(step.target.logits, torch.zeros_like(step.labels))


def test_the_source_only_model_is_kept_when_a_method_does_harm():
    result, accuracy = outcome(EVEN, [Ruinous], push=0.3)
    assert (result.shipped.name, result.reason.verdict) == ("source-only", "unchanged")
    assert accuracy == outcome(EVEN, [], push=0.3)[1] > 0.9
    unguarded = outcome(EVEN, [Ruinous], push=0.3, guard=False)[0].shipped.on_target
    assert unguarded.judge.collapsed(unguarded.predictions)


def test_unrelated_images_are_not_adapted_to():
    result, _ = outcome(EVEN, find_methods("auto"), push=0, unrelated=True)
    assert (result.shipped.name, result.reason.verdict) == ("source-only", "unclear")
    assert estimate(result.shipped).high < 0.5
