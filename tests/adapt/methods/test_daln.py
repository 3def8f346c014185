from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from uda.adapt.methods.daln import nuclear_wasserstein, polar_nuclear_norm
from uda.adapt.methods.reversal import reversal_weight, reverse_gradient


def gap(step):
    return nuclear_wasserstein(step.source.logits.softmax(dim=1), step.target.logits.softmax(dim=1))


@pytest.mark.parametrize(("name", "norm"), [("daln", "nuc"), ("nwd", "nuc"), ("daln-frobenius", "fro")])
def test_the_loss_is_the_papers(name, norm, case, array):
    made = case(name)
    source, target = (softmax(array(output.logits), axis=1) for output in (made.step.source, made.step.target))
    expected = -(np.linalg.norm(source, norm) - np.linalg.norm(target, norm)) / 12
    assert made.method.loss(made.step).item() == pytest.approx(expected, rel=1e-4)


def test_c_widens_the_gap_at_full_weight_and_g_closes_it_on_the_ramp(case, gradient):
    made = case("daln", progress=0.1)
    loss, head = made.method.loss(made.step), made.model.head
    torch.testing.assert_close(gradient(loss, head.classifier), -gradient(gap(made.step), head.classifier))
    torch.testing.assert_close(gradient(loss, head.neck), float(np.tanh(0.5)) * gradient(gap(made.step), head.neck))


@pytest.mark.parametrize(("part", "sign"), [("classifier", 1), ("neck", -1)])
def test_one_update_moves_g_and_c_opposite_ways(part, sign, case):
    adapted, plain = case("daln"), case("source-only")
    adapted.update()
    plain.update()
    before = gap(replace(plain.step))
    setattr(plain.model.head, part, getattr(adapted.model.head, part))
    assert sign * (gap(replace(plain.step)) - before) > 1e-4


def test_the_ramp_is_the_authors_over_their_ten_thousand_steps():
    for step in (0, 500, 9999):
        assert reversal_weight(step / 10_000) == pytest.approx(2 / (1 + np.exp(-step / 1000)) - 1)


def test_reversal_changes_no_value():
    values = torch.tensor([1e-8, -3.0, 1e8], requires_grad=True)
    assert torch.equal(reverse_gradient(values, 0.3), values)


def test_half_precision_is_taken():
    confident, unsure = torch.eye(4), torch.full((4, 4), 0.25)
    assert nuclear_wasserstein(confident.bfloat16(), unsure.bfloat16()).item() == pytest.approx(0.75)


def test_as_a_regulariser_nwd_adds_to_the_other_loss(case):
    both, first, second = (case(name).update()["target_loss"] for name in ("mcc+nwd", "mcc", "daln"))
    assert min(first.abs(), second.abs()) > 1e-4
    assert both.item() == pytest.approx((first + second).item())


@pytest.mark.parametrize("shape", [(36, 31), (36, 65), (64, 2)])
@pytest.mark.parametrize("sharpness", [0.0, 1.0, 30.0])
def test_the_norm_that_a_gpu_uses_agrees_with_the_svd(shape, sharpness):
    logits = (sharpness * torch.randn(shape, generator=torch.Generator().manual_seed(0))).requires_grad_()
    ours, theirs = polar_nuclear_norm(logits.softmax(dim=1)), torch.linalg.svdvals(logits.softmax(dim=1)).sum()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-4)
    [gradient], [expected] = torch.autograd.grad(ours, logits), torch.autograd.grad(theirs, logits)
    assert gradient.isfinite().all()
    if sharpness:  # with equal rows the norm has no single gradient
        assert (gradient - expected).norm() < 0.01 * expected.norm()
