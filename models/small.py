"""Small convolutional networks, trained from scratch on small images."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from uda.models.paper_networks import digits_extractor, lenet_extractor, signs_extractor, svhn_extractor


class SmallNetwork(NamedTuple):
    build: Callable[[int], nn.Module]
    """From the image size to a module that maps images, from 0 to 1, to embeddings."""
    image_size: int


class Standardise(nn.Module):
    """Give each image zero mean and unit deviation, which removes exposure and contrast."""

    enabled = True

    def forward(self, images: Tensor) -> Tensor:
        if not self.enabled:
            return 4 * images - 2
        centred = images - images.mean(dim=(1, 2, 3), keepdim=True)
        return centred / (centred.square().mean(dim=(1, 2, 3), keepdim=True).sqrt() + 0.01)


def _block(inputs: int, outputs: int, *, pool: bool) -> nn.Module:
    # Pooling straight after the convolution leaves a quarter of the work for the layers that follow.
    pooling = nn.MaxPool2d(2) if pool else nn.Identity()
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, pooling, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _small_cnn(image_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Sequential(Standardise(), _block(3, 32, pool=True)),
        nn.Sequential(_block(32, 64, pool=True), _block(64, 96, pool=False), _block(96, 128, pool=True)),
        # With centred inputs the wide layer's output does not drift, which running statistics could not follow.
        nn.BatchNorm2d(128, affine=False),
        nn.Flatten(),
        nn.Linear(128 * (image_size // 8) ** 2, 256, bias=False),
        nn.LayerNorm(256, elementwise_affine=False),
    )


SMALL_CNN = "small-cnn"
SMALL_NETWORKS = {
    SMALL_CNN: SmallNetwork(_small_cnn, 32),
    "digits-cnn": SmallNetwork(digits_extractor, 28),
    "lenet": SmallNetwork(lenet_extractor, 28),
    "svhn-cnn": SmallNetwork(svhn_extractor, 32),
    "signs-cnn": SmallNetwork(signs_extractor, 40),
}
