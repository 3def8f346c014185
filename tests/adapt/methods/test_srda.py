import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch.nn.utils import parameters_to_vector

from uda.adapt.methods.srda import NOISES, class_imbalance, smooth_discrepancy, unit, virtual_adversarial_noise


def weights_of(layer, array):
    return array(layer.weight), array(layer.bias)


def directions(noise, values, classify, jacobians, start):
    """Each noise from its definition. `jacobians` are those of the logits: (batch, classes, inputs)."""
    clean = softmax(classify(values), axis=1)
    if noise == "g":
        return start
    if noise == "f":
        return np.einsum("bk,bki->bi", clean - np.eye(clean.shape[1])[clean.argmax(axis=1)], jacobians(values))
    probed = values + 0.01 * start / np.linalg.norm(start, axis=1, keepdims=True)
    return np.einsum("bk,bki->bi", softmax(classify(probed), axis=1) - clean, jacobians(probed))


@pytest.mark.parametrize("sign_push", [False, True])
@pytest.mark.parametrize("name", ["srda-g", "srda-f", "srda-v", "srda-g-image", "srda-f-image", "srda-v-image"])
def test_the_loss_is_the_papers(name, sign_push, case, array):
    made = case(name, epsilon=0.7, sign_push=sign_push)
    (neck, neck_bias), (weight, bias) = (
        weights_of(made.model.head.neck[0], array),
        weights_of(made.model.classifier, array),
    )
    on_image = name.endswith("image")

    def extract(inputs):
        return np.tanh(inputs @ neck.T + neck_bias)

    def classify(values):
        return (extract(values) if on_image else values) @ weight.T + bias

    def jacobians(values):
        if on_image:
            return np.einsum("kw,bw,wi->bki", weight, 1 - extract(values) ** 2, neck)
        return np.broadcast_to(weight, (len(values), *weight.shape))

    values = array(made.step.target_inputs) if on_image else extract(array(made.step.target_inputs))
    torch.manual_seed(1)
    push = directions(name[5], values, classify, jacobians, array(torch.randn(values.shape)))
    push = 0.7 * (np.sign(push) if sign_push else push / np.linalg.norm(push, axis=1, keepdims=True))
    expected = -(softmax(classify(values), axis=1) * np.log(softmax(classify(values + push), axis=1))).sum(axis=1)

    torch.manual_seed(1)
    assert made.method.loss(made.step).item() == pytest.approx(expected.mean(), rel=1e-4)


def test_the_clean_prediction_carries_gradient():
    clean, pushed = torch.tensor([[1.0, 0.0]], requires_grad=True), torch.tensor([[2.0, 0.0]])
    smooth_discrepancy(clean, pushed).sum().backward()
    first = softmax([1.0, 0.0])[0]
    assert clean.grad[0].tolist() == pytest.approx([-2 * first * (1 - first), 2 * first * (1 - first)])


def test_a_push_has_length_one_however_small_the_gradient():
    pushes = unit(torch.tensor([[3e-30, -4e-30], [3e30, 4e30], [0.0, 0.0]]))
    np.testing.assert_allclose(pushes, [[0.6, -0.8], [0.6, 0.8], [0, 0]], rtol=1e-5)


@pytest.mark.parametrize("noise", [NOISES["f"], virtual_adversarial_noise])
def test_with_two_classes_the_adversarial_push_crosses_the_boundary_squarely(noise):
    torch.manual_seed(0)
    classifier = torch.nn.Linear(6, 2)
    normal = unit((classifier.weight[0] - classifier.weight[1])[None])[0].detach()
    np.testing.assert_allclose((unit(noise(classifier, torch.randn(5, 6))) @ normal).abs(), 1, atol=1e-3)


@pytest.mark.parametrize("name", ["srda-f", "srda-f-image"])
def test_the_second_step_moves_g_and_not_c(name, case):
    adapted, plain = case(name, two_phase=True), case("source-only")
    adapted.update()
    plain.update()
    assert torch.equal(adapted.model.classifier.weight, plain.model.classifier.weight)

    # By hand: from where the source step left the weights, G alone descends the target's LSD.
    by_hand = copy.deepcopy(plain.model)
    [phase] = adapted.method.phases(replace(adapted.step, model=by_hand))
    gradient = parameters_to_vector(torch.autograd.grad(phase.loss, by_hand.head.neck.parameters()))
    moved = parameters_to_vector(adapted.model.head.neck.parameters())
    assert gradient.norm() > 0.01
    torch.testing.assert_close(moved, parameters_to_vector(plain.model.head.neck.parameters()) - 0.1 * gradient)


def test_in_one_phase_lsd_still_reaches_g_alone(case, gradient):
    made = case("srda-g", two_phase=False)
    loss = made.method.loss(made.step)
    assert gradient(loss, made.model.head.neck).norm() > 0.01
    assert not gradient(loss, made.model.classifier).any()
    assert not list(made.method.phases(made.step))


def test_the_authors_balance_term_joins_the_first_step(case, array):
    made = case("srda-g", two_phase=True, class_balance=0.02)
    expected = -0.02 * np.log(softmax(array(made.step.target.logits), axis=1).mean(axis=0)).mean()
    assert made.method.loss(made.step).item() == pytest.approx(expected, rel=1e-5)
    assert class_imbalance(torch.tensor([[1e4, -1e4]] * 3)).isfinite()
