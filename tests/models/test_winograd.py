import pytest
import torch
from torch import nn

from uda.models.winograd import with_winograd


@pytest.mark.parametrize(("batch", "height", "width"), [(45, 7, 7), (23, 14, 13), (1, 48, 44)])
@pytest.mark.parametrize("twice", [False, True])
def test_outputs_and_gradients_are_those_of_the_direct_convolution(batch, height, width, twice):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(128, 136, 3, padding=1), nn.Tanh(), nn.Conv2d(136, 128, 3, 2, padding=1))
    images = torch.randn(batch, 128, height, width, requires_grad=True)

    def results(run):
        output = run(images)
        loss = output.square().sum()
        if twice:
            loss = torch.autograd.grad(loss, images, create_graph=True)[0].square().sum()
        return output, *torch.autograd.grad(loss, [images, *layers.parameters()])

    for ours, theirs in zip(results(with_winograd(layers, layers)), results(layers), strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert not torch.equal(with_winograd(layers, layers)(images), layers(images)), "the direct way was taken"
