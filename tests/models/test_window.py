import torch

from uda.models.window import Window

IMAGE = torch.arange(3 * 8 * 8.0).view(1, 3, 8, 8)


def test_serving_sees_the_centre():
    assert torch.equal(Window(6).eval()(IMAGE), IMAGE[..., 1:7, 1:7])


def test_training_sees_every_window_and_its_mirror_image_and_nothing_else():
    torch.manual_seed(0)
    windows = [IMAGE[0, :, top : top + 6, left : left + 6] for top in range(3) for left in range(3)]
    expected = torch.stack(windows + [window.flip(2) for window in windows])
    assert torch.equal(Window(6).train()(IMAGE.expand(300, -1, -1, -1)).unique(dim=0), expected.unique(dim=0))
