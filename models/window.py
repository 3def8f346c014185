"""The ImageNet protocol's crop, as a network's first layer, so that it is served exactly as it was evaluated."""

import torch
from torch import Tensor, nn


class Window(nn.Module):
    """A square of `side` pixels from each image: at random and mirrored half the time in training, else the centre."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        count, spare = images.shape[0], images.shape[-1] - self.side
        if not self.training:
            start = spare // 2
            return images[..., start : start + self.side, start : start + self.side]
        starts = torch.randint(spare + 1, (2, count, 1), device=images.device)
        rows, columns = starts + torch.arange(self.side, device=images.device)
        columns = torch.where(torch.rand(count, 1, device=images.device) < 0.5, columns, columns.flip(1))
        each = torch.arange(count, device=images.device)[:, None, None]
        return images.permute(0, 2, 3, 1)[each, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
