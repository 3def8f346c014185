"""The chance that a model's top label is right. docs/confidence.md has the reasoning."""

import torch
from torch import Tensor, nn
from torch.nn import functional

PROTOTYPES = 128
_FADE = 12.0  # familiarity is 0.9 at five sixths of a prototype's reach, and 0.1 at seven sixths


def margins(logits: Tensor) -> Tensor:
    """How far each image's top logit is ahead of its second."""
    top = logits.topk(2, dim=1).values
    return top[:, 0] - top[:, 1]


def squared_distances(embeddings: Tensor, prototypes: Tensor) -> Tensor:
    """(images, prototypes), for the embeddings at unit length."""
    values = functional.normalize(embeddings)
    return values.square().sum(dim=1, keepdim=True) - 2 * values @ prototypes.T + prototypes.square().sum(dim=1)


class Confidence(nn.Module):
    """A calibrated curve of the margin, lowered for an image that is unlike those that the run saw."""

    prototypes: Tensor
    """Means of groups of unit-length embeddings."""
    reaches: Tensor
    """For each prototype, the squared distance at which an image is as likely to be foreign as not."""
    curves: Tensor
    """The slope and the intercept of a logistic curve: for the named classes, and for `unknown`."""
    has_unknown: Tensor

    def __init__(self, embedding_width: int) -> None:
        super().__init__()
        self.register_buffer("prototypes", torch.zeros(PROTOTYPES, embedding_width))
        self.register_buffer("reaches", torch.full((PROTOTYPES,), 1e4))
        self.register_buffer("curves", torch.tensor([[1.0, 0.0], [1.0, 0.0]]))
        self.register_buffer("has_unknown", torch.tensor(0.0))

    def forward(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        named, unknown = torch.sigmoid(margins(logits)[:, None] * self.curves[:, 0] + self.curves[:, 1]).unbind(dim=1)
        # Being unlike anything is no reason to doubt the answer `unknown`.
        says_unknown = self.has_unknown * (logits.argmax(dim=1) == logits.shape[1] - 1)
        return torch.where(says_unknown > 0, unknown, named * self.familiarity(embeddings))

    def familiarity(self, embeddings: Tensor) -> Tensor:
        strangeness = (squared_distances(embeddings, self.prototypes) / self.reaches).amin(dim=1)
        return torch.sigmoid(_FADE * (1 - strangeness))
