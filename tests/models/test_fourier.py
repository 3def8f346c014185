import pytest
import torch

from uda.models.fourier import FourierConv2d


@pytest.mark.parametrize(("side", "kernel"), [(12, 5), (7, 5), (6, 3), (5, 5)])
def test_it_gives_a_plain_convolutions_values_and_gradients(side, kernel):
    torch.manual_seed(0)
    layer, images = FourierConv2d(3, 4, kernel, side).train(), torch.randn(2, 3, side, side, requires_grad=True)
    ours, plain = layer(images), torch.nn.functional.conv2d(images, layer.weight)
    torch.testing.assert_close(ours, plain)
    upstream = torch.randn_like(plain)
    gradients = (torch.autograd.grad(output, [images, layer.weight], upstream) for output in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    assert list(layer.state_dict()) == ["weight"]
