import copy

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector


def test_the_losses_are_the_papers(case, array):
    made = case("mcd")
    step, second = made.step, made.method.second

    def predictions(output):
        layers = (made.model.classifier, second)
        return [softmax(array(output.features) @ array(c.weight).T + array(c.bias), axis=1) for c in layers]

    errors = [-np.log(p[np.arange(12), step.labels]).mean() for p in predictions(step.source)]
    disagreement = np.abs(np.subtract(*predictions(step.target))).mean()
    assert disagreement > 0.05, "the second classifier starts from weights of its own"
    assert made.method.source_loss(step).item() == pytest.approx(errors[1], rel=1e-5)
    expected = [sum(errors) - disagreement, *[disagreement] * 4]
    assert [phase.loss.item() for phase in made.method.phases(step)] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("joint_batches", [False, True])
def test_one_update_equals_the_three_phases_taken_by_hand(joint_batches, case):
    made = case("mcd", joint_batches=joint_batches)
    step = made.step
    trained = torch.nn.ModuleList([made.model.head.neck, made.model.classifier, made.method.second])
    extractor, first, second = by_hand = copy.deepcopy(trained)

    def error():
        return sum(cross_entropy(c(extractor(step.source_inputs)), step.labels) for c in (first, second))

    def disagreement():
        features = extractor(step.target_inputs)
        return (first(features).softmax(dim=1) - second(features).softmax(dim=1)).abs().mean()

    def descend(loss, modules):
        parameters = list(modules.parameters())
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
            parameter.data -= 0.1 * gradient

    descend(error(), by_hand)
    descend(error() - disagreement(), by_hand[1:])
    for _ in range(4):
        descend(disagreement(), extractor)
    made.update()
    torch.testing.assert_close(parameters_to_vector(trained.parameters()), parameters_to_vector(by_hand.parameters()))
