"""MCC: make the target's predictions confuse no two classes (Jin et al. 2020)."""

from torch import Tensor

from uda.adapt.methods.base import Method, Step

TEMPERATURE = 2.5


def class_confusion(logits: Tensor) -> Tensor:
    """The off-diagonal sum of PᵀWP, normalised by row, over the number of classes.

    P is the softmax of the (batch, classes) `logits` at `TEMPERATURE`. W weighs each image by 1 + exp(-entropy),
    with no gradient. The paper scales W to sum to the batch size, which the normalisation undoes.
    """
    log_probabilities = (logits / TEMPERATURE).log_softmax(dim=1)
    probabilities = log_probabilities.exp()
    entropies = -(probabilities * log_probabilities).sum(dim=1, keepdim=True).detach()
    log_weights = (-entropies).exp().log1p()
    # Row k sums to Σ w p_k, so its normalised diagonal is the mean of p_k under the shares w p_k / Σ w p_k.
    # As a softmax over the batch, those stay finite for a class that no image predicts.
    shares = (log_probabilities + log_weights).softmax(dim=0)
    return 1 - (shares * probabilities).sum(dim=0).mean()


class Mcc(Method):
    def loss(self, step: Step) -> Tensor:
        return class_confusion(step.target.logits)
