import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

from uda.adapt.methods.mcc import class_confusion


def confusion(logits, weighted_by):
    probabilities = softmax(logits / 2.5, axis=1)
    weights = 1 + np.exp(-entropy(softmax(weighted_by / 2.5, axis=1), axis=1))
    matrix = probabilities.T @ np.diag(len(weights) * weights / weights.sum()) @ probabilities
    matrix /= matrix.sum(axis=1, keepdims=True)
    return (matrix.sum() - np.trace(matrix)) / len(matrix)


def test_the_loss_is_the_papers(case, array):
    made = case("mcc")
    logits = array(made.step.target.logits)
    assert made.method.loss(made.step).item() == pytest.approx(confusion(logits, logits), rel=1e-5)


def test_the_weights_carry_no_gradient():
    values = 4 * np.random.default_rng(0).normal(size=(5, 3))
    nudges = 1e-6 * np.eye(15).reshape(15, 5, 3)
    expected = [(confusion(values + nudge, values) - confusion(values - nudge, values)) / 2e-6 for nudge in nudges]
    logits = torch.tensor(values, requires_grad=True)
    class_confusion(logits).backward()
    np.testing.assert_allclose(logits.grad.flatten(), expected, atol=1e-8)


def test_a_class_that_no_image_predicts_counts_as_wholly_confused():
    assert class_confusion(torch.tensor([[1e4, 0, -1e4], [0, 1e4, -1e4]])).item() == pytest.approx(1 / 3)
