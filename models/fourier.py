"""A convolution through the Fourier transform, for kernels that are large beside their input."""

import math

import torch
from torch import Tensor, nn


def fourier_matrices(side: int, kernel: int) -> tuple[Tensor, Tensor, Tensor]:
    """Real matrices X, W and Y for which Y((Xx) * (Ww)) is the unpadded correlation of the vectors x and w.

    Each complex frequency takes three rows, which multiply it with three real products (Gauss's trick).
    """
    rows: list[tuple[Tensor, Tensor, Tensor]] = []
    for frequency in range(side // 2 + 1):
        angles = 2 * math.pi * frequency * torch.arange(side, dtype=torch.double) / side
        cos, sin = angles.cos(), angles.sin()
        if 2 * frequency % side == 0:
            rows.append((cos, cos, cos))
        else:
            rows += [(cos, cos, 2 * (cos - sin)), (sin, sin, 2 * (cos + sin)), (cos + sin, cos - sin, 2 * sin)]
    inputs, weights, outputs = (torch.stack(part) for part in zip(*rows, strict=True))
    return inputs.float(), weights[:, :kernel].float(), (outputs[:, : side - kernel + 1].T / side).float().contiguous()


def _along_both_axes(matrix: Tensor, values: Tensor) -> Tensor:
    """From (n, n, a, b) to (m, m, a, b), for an (m, n) matrix."""
    size, side = matrix.shape
    rows = (matrix @ values.reshape(side, -1)).view(size, side, -1)
    return torch.bmm(matrix.expand(size, -1, -1), rows).view(size, size, *values.shape[2:])


class FourierConv2d(nn.Conv2d):
    """An unpadded `Conv2d` without bias, for square inputs of one size, that trains in about half the time on a CPU."""

    to_inputs: Tensor
    to_weights: Tensor
    to_outputs: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, side: int) -> None:
        super().__init__(inputs, outputs, kernel, bias=False)
        for name, matrix in zip(("to_inputs", "to_weights", "to_outputs"), fourier_matrices(side, kernel), strict=True):
            self.register_buffer(name, matrix, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu):
            return super().forward(input)
        images = _along_both_axes(self.to_inputs, input.permute(2, 3, 0, 1))
        kernels = _along_both_axes(self.to_weights, self.weight.permute(2, 3, 1, 0))
        output = _along_both_axes(self.to_outputs, images @ kernels)
        return output.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
