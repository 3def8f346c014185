"""The papers' own networks: SRDA's three, from MCD (Saito et al. 2018), and the Transfer Learning Library's LeNet.

A layer that batch norm follows has no bias, and ReLU comes after max pooling. Neither changes the function.
"""

from torch import Tensor, nn


class Centre(nn.Module):
    """From pixel values between 0 and 1 to values between -1 and 1, in colour or in grey."""

    def __init__(self, *, grey: bool = False) -> None:
        super().__init__()
        self.grey = grey

    def forward(self, images: Tensor) -> Tensor:
        if self.grey:
            # Added by hand, since a mean over the innermost three values is slow.
            red, green, blue = images.split(1, dim=1)
            grey: Tensor = (red + green + blue) * (2 / 3) - 1
            return grey
        return 2 * images - 1


def _block(convolution: nn.Conv2d, pooling: nn.Module) -> nn.Module:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), pooling, nn.ReLU())


def _padded(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)


def _dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


def digits_extractor(image_size: int) -> nn.Module:
    """G for MNIST and USPS: 768 features at 28 pixels."""
    return nn.Sequential(
        nn.Sequential(Centre(grey=True), _block(nn.Conv2d(1, 32, 5, bias=False), nn.MaxPool2d(2))),
        nn.Sequential(_block(nn.Conv2d(32, 48, 5, bias=False), nn.MaxPool2d(2))),
        nn.Flatten(),
    )


def svhn_extractor(image_size: int) -> nn.Module:
    """G for SVHN: 3072 features, from a dense layer."""
    return nn.Sequential(
        nn.Sequential(Centre(), _block(_padded(3, 64, 5), nn.MaxPool2d(3, 2, padding=1))),
        nn.Sequential(
            _block(_padded(64, 64, 5), nn.MaxPool2d(3, 2, padding=1)), _block(_padded(64, 128, 5), nn.Identity())
        ),
        nn.Flatten(),
        _dense(128 * ((image_size + 3) // 4) ** 2, 3072),
        nn.Dropout(0.5),
    )


def signs_extractor(image_size: int) -> nn.Module:
    """G for traffic signs: 6400 features at 40 pixels."""
    return nn.Sequential(
        nn.Sequential(Centre(), _block(_padded(3, 96, 5), nn.MaxPool2d(2))),
        nn.Sequential(_block(_padded(96, 144, 3), nn.MaxPool2d(2)), _block(_padded(144, 256, 5), nn.MaxPool2d(2))),
        nn.Flatten(),
    )


def lenet_extractor(image_size: int) -> nn.Module:
    """500 features, from a dense layer. Whole channels drop out, so that too may come after the pooling."""
    return nn.Sequential(
        nn.Sequential(Centre(grey=True), nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Sequential(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.Dropout2d(0.5), nn.ReLU()),
        nn.Flatten(),
        nn.Sequential(nn.Linear(50 * (image_size // 4 - 3) ** 2, 500), nn.ReLU(), nn.Dropout(0.5)),
    )


def digits_classifier(width: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Dropout(0.5), _dense(width, 100), nn.Dropout(0.5), _dense(100, 100), nn.Dropout(0.5), nn.Linear(100, classes)
    )


def svhn_classifier(width: int, classes: int) -> nn.Module:
    """The dropout before it is the last layer of G."""
    return nn.Sequential(_dense(width, 2048), nn.Linear(2048, classes))


def signs_classifier(width: int, classes: int) -> nn.Module:
    return nn.Sequential(_dense(width, 512), nn.Dropout(0.5), nn.Linear(512, classes))
