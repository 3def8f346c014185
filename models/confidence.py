"""The chance that a model's top label is right. docs/confidence.md has the reasoning."""

import torch
from torch import Tensor, nn
from torch.nn import functional

PROTOTYPES, KNOTS = 128, 13
_FADE = 40.0  # familiarity falls from 0.9 to 0.1 within a twentieth of the reach either way


def margins(logits: Tensor) -> Tensor:
    """How far each image's top logit is ahead of its second."""
    top = logits.topk(2, dim=1).values
    return top[:, 0] - top[:, 1]


class Confidence(nn.Module):
    """A calibrated curve of the margin, lowered for an image that is unlike those that the run saw."""

    prototypes: Tensor
    """The directions of groups of embeddings."""
    reaches: Tensor
    """For each prototype, the cosine distance at which an image is as likely to be foreign as not."""
    emptiness: Tensor
    """The weights and then the bias of a linear score, which is over 1 for a blank or noisy frame."""
    knots: Tensor
    chances: Tensor
    """Rising margins, and the chance of being right at each. A row for the named classes, and one for `unknown`."""
    has_unknown: Tensor

    def __init__(self, embedding_width: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.zeros(PROTOTYPES, embedding_width))
        self.register_buffer("reaches", torch.full((PROTOTYPES,), 4.0))  # beyond any image
        self.register_buffer("emptiness", torch.zeros(embedding_width + 1))
        self.register_buffer("knots", torch.zeros(2, KNOTS))
        self.register_buffer("chances", torch.full((2, KNOTS), 0.5))
        self.register_buffer("has_unknown", torch.tensor(0.0))

    def forward(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        starts, ends = self.knots[:, :-1], self.knots[:, 1:]
        passed = ((margins(logits)[:, None, None] - starts) / (ends - starts + 1e-6)).clamp(0, 1)
        rises = self.chances[:, 1:] - self.chances[:, :-1]
        named, unknown = (self.chances[:, 0] + (passed * rises).sum(dim=2)).unbind(dim=1)
        # Being unlike anything is no reason to doubt the answer `unknown`.
        return torch.where(self.says_unknown(logits), unknown, named * self.familiarity(embeddings))

    def says_unknown(self, logits: Tensor) -> Tensor:
        return (logits.argmax(dim=1) == logits.shape[1] - 1) & (self.has_unknown > 0)

    def familiarity(self, embeddings: Tensor) -> Tensor:
        """From 0 to 1."""
        values = functional.normalize(embeddings)
        far = ((1 - values @ self.prototypes.T) / self.reaches).amin(dim=1)
        empty = (values * self.emptiness[:-1]).sum(dim=1) + self.emptiness[-1]
        return torch.sigmoid(_FADE * (1 - torch.maximum(far, empty)))
