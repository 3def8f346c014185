"""DANN, and CDAN, which gives the same discriminator other inputs."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from uda.adapt.methods.cdan import outer_product, projected_product
from uda.adapt.methods.dann import domain_cross_entropy


def discriminator_loss(discriminator, values, array):
    """`values` holds 12 source rows and then 12 target rows. Batch norm is as it starts, with no scale or shift."""
    *hidden, last = (layer for layer in discriminator if isinstance(layer, torch.nn.Linear))
    for layer in hidden:
        values = values @ array(layer.weight).T + array(layer.bias)
        values = np.maximum((values - values.mean(axis=0)) / np.sqrt(values.var(axis=0) + 1e-5), 0)
    from_source = expit(values @ array(last.weight).T + array(last.bias))
    return -np.log(np.concatenate([from_source[:12], 1 - from_source[12:]])).mean()


def both(step, array):
    features, logits = (array(torch.cat(parts)) for parts in zip(step.source, step.target, strict=True))
    return features, softmax(logits, axis=1)


def test_danns_loss_is_the_papers(case, array):
    made = case("dann")
    expected = discriminator_loss(made.method.discriminator, both(made.step, array)[0], array)
    assert made.method.loss(made.step).item() == pytest.approx(expected, rel=1e-4)


def test_cdans_loss_is_the_papers(case, array):
    made = case("cdan")
    joint = np.stack([np.kron(p, g) for g, p in zip(*both(made.step, array), strict=True)])
    expected = discriminator_loss(made.method.discriminator, joint, array)
    assert made.method.loss(made.step).item() == pytest.approx(expected, rel=1e-4)


def test_cdan_projects_a_large_product(case, array):
    made = case("cdan", width=1100)
    (features, probabilities), projection = both(made.step, array), array(made.method.projection)
    joint = (features @ projection[:1100]) * (probabilities @ projection[1100:]) / np.sqrt(1024)
    expected = discriminator_loss(made.method.discriminator, joint, array)
    assert made.method.loss(made.step).item() == pytest.approx(expected, rel=1e-4)
    assert "projection" in made.method.state_dict(), "a resumed run needs the same one"


def test_the_projection_keeps_inner_products():
    torch.manual_seed(0)
    features, probabilities = torch.rand(4, 6), torch.randn(4, 3).softmax(dim=1)
    exact = outer_product(features, probabilities)
    projected = projected_product(features, probabilities, torch.randn(9, 100_000))
    torch.testing.assert_close(projected @ projected.T, exact @ exact.T, rtol=0.05, atol=0)


@pytest.mark.parametrize("name", ["dann", "cdan"])
def test_the_discriminator_learns_g_works_against_it_and_c_is_left_alone(name, case, gradient):
    made = case(name, progress=0.1)
    step, discriminator, head = made.step, made.method.discriminator, made.model.head
    features = torch.cat([step.source.features, step.target.features])
    if name == "cdan":
        features = outer_product(features, head.classifier(features).detach().softmax(dim=1))
    plain, loss = domain_cross_entropy(*discriminator(features).chunk(2)), made.method.loss(step)
    torch.testing.assert_close(gradient(loss, discriminator), gradient(plain, discriminator))
    torch.testing.assert_close(gradient(loss, head.neck), -float(np.tanh(0.5)) * gradient(plain, head.neck))
    assert gradient(loss, head.neck).any()
    assert not gradient(loss, head.classifier).any()


def test_a_discriminator_that_is_sure_and_wrong_costs_a_finite_amount():
    assert domain_cross_entropy(torch.tensor([[-1e4]]), torch.tensor([[1e4]])).item() == pytest.approx(1e4)
