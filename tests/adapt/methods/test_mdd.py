import numpy as np
import pytest
import torch
from scipy.special import softmax

from uda.adapt.methods.mdd import margin_disparity


def test_the_loss_is_the_papers(case, array):
    made = case("mdd")
    weight, bias = array(made.method.second.weight), array(made.method.second.bias)
    source, target = (
        softmax(array(output.features) @ weight.T + bias, axis=1)[np.arange(12), array(output.logits).argmax(axis=1)]
        for output in (made.step.source, made.step.target)
    )
    expected = -4 * np.log(source).mean() - np.log(1 - target).mean()
    assert made.method.loss(made.step).item() == pytest.approx(expected, rel=1e-5)


def test_the_second_classifier_learns_g_works_against_it_and_c_is_left_alone(case, gradient):
    made = case("mdd", progress=0.1)
    source, target, second, head = made.step.source, made.step.target, made.method.second, made.model.head
    plain = margin_disparity(
        second(source.features), source.logits.argmax(dim=1), second(target.features), target.logits.argmax(dim=1)
    )
    loss = made.method.loss(made.step)
    torch.testing.assert_close(gradient(loss, second), gradient(plain, second))
    torch.testing.assert_close(gradient(loss, head.neck), -0.1 * float(np.tanh(0.5)) * gradient(plain, head.neck))
    assert not gradient(loss, head.classifier).any()


def test_certain_agreement_on_the_target_is_finite_and_still_pushed_against():
    logits, classes = torch.tensor([[500.0, -500.0]], requires_grad=True), torch.tensor([0])
    loss = margin_disparity(logits.detach(), classes, logits, classes)
    loss.backward()
    assert loss.item() == pytest.approx(1000)
    assert logits.grad.tolist() == [[1, -1]]
