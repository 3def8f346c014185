"""3x3 convolutions with a quarter of the multiplications (Lavin and Gray 2016), for training on a CPU.

Each 6x6 tile of the input gives 4x4 outputs, as Y((Xx) * (Ww)) for three fixed matrices. Summed over channels, the
product in the middle is 36 matrix products.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional, grad
from torch.overrides import TorchFunctionMode

# With fewer channels the tiles cost more than they save, and with fewer tiles the kernels do.
_LEAST_CHANNELS, _LEAST_TILES = 128, 128
_PIECE_TILES = 256


def _matrices() -> list[Tensor]:
    """Evaluation at five points and at infinity, and interpolation from them (Toom and Cook), along both axes."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.double)

    def evaluation(terms: int) -> Tensor:
        return torch.cat([torch.linalg.vander(points, N=terms), torch.eye(terms, dtype=torch.double)[-1:]])

    parts = torch.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T
    return [torch.kron(part.contiguous(), part.contiguous()).float() for part in parts]


_TO_INPUTS, _TO_KERNELS, _TO_OUTPUTS = _matrices()


def _tiles(images: Tensor, margin: int) -> Tensor:
    """From (batch, channels, height, width) to (pixels of a tile, tiles * channels)."""
    _, _, height, width = images.shape
    side, padding = 4 + 2 * margin, (0, 0, margin, margin + -width % 4, margin, margin + -height % 4)
    padded = functional.pad(images.permute(0, 2, 3, 1), padding)
    return padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3).reshape(side * side, -1)


def _pieces(images: Tensor) -> Sequence[Tensor]:
    """Few enough images at a time that their tiles stay in the processor's cache."""
    return images.split(max(1, 16 * _PIECE_TILES // images[0, 0].numel()))


def _transformed(images: Tensor) -> Tensor:
    return (_TO_INPUTS @ _tiles(images, 1)).view(36, -1, images.shape[1])


def _correlate(images: Tensor, weight: Tensor) -> Tensor:
    (batch, inputs, height, width), outputs = images.shape, len(weight)
    kernels = (_TO_KERNELS @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, outputs, inputs).mT
    result = torch.empty(batch, outputs, height, width, memory_format=torch.channels_last)
    for piece, out in zip(_pieces(images), _pieces(result), strict=True):
        tiles = _TO_OUTPUTS @ (_transformed(piece) @ kernels).view(36, -1)
        whole = tiles.view(4, 4, len(piece), -(-height // 4), -1, outputs).permute(2, 3, 0, 4, 1, 5)
        out.copy_(whole.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2))
    return result


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        return _correlate(images, weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        [gradient], (images, weight) = gradients, context.saved_tensors
        if torch.is_grad_enabled():  # a method wants the gradient's own gradient
            of_images = grad.conv2d_input(images.shape, weight, gradient, padding=1)
            return of_images, grad.conv2d_weight(images, weight.shape, gradient, padding=1)
        kernels = weight.new_zeros(36, *weight.shape[:2])
        for piece, its_gradient in zip(_pieces(images), _pieces(gradient), strict=True):
            products = (_TO_OUTPUTS.T @ _tiles(its_gradient, 0)).view(36, -1, len(weight))
            kernels.baddbmm_(products.mT, _transformed(piece))
        of_weight = (_TO_KERNELS.T @ kernels.view(36, -1)).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return _correlate(gradient, weight.transpose(0, 1).flip(2, 3)), of_weight


def with_winograd(run: Callable[[Tensor], Tensor], layers: nn.Module) -> Callable[[Tensor], Tensor]:
    """`run`, with each convolution of `layers` that gains from it done this way. No layer is swapped."""

    def faster(inputs: Tensor) -> Tensor:
        with _Winograd():
            return run(inputs)

    return faster if any(_is_wide(weight) for weight in layers.parameters()) else run


def _is_wide(weight: Tensor) -> bool:
    return weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= _LEAST_CHANNELS


class _Winograd(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is functional.conv2d and tuple(arguments[3:]) == ((1, 1), (1, 1), (1, 1), 1):
            images, weight, bias = arguments[:3]
            if _is_wide(weight) and images[:, 0].numel() >= 16 * _LEAST_TILES:
                output = _Convolution.apply(images, weight)
                return output if bias is None else output + bias[:, None, None]
        return function(*arguments, **keywords or {})
