"""MDD: a second classifier tries to agree with C on the source and to disagree on the target (Zhang et al. 2019)."""

import torch
from torch import Tensor
from torch.nn import functional

from uda.adapt.methods.base import Method, Setup, Step
from uda.adapt.methods.reversal import reversal_weight, reverse_gradient

MARGIN = 4.0
# The paper's η: G takes at most this share of the second classifier's gradient.
REVERSAL = 0.1


def margin_disparity(source: Tensor, source_classes: Tensor, target: Tensor, target_classes: Tensor) -> Tensor:
    """-MARGIN mean log p'(class) on the source, - mean log(1 - p'(class)) on the target.

    `source` and `target` are the second classifier's (batch, classes) logits, and the classes are C's predictions.
    """
    # 1 - p' rounds to zero for a confident classifier, so the other classes are summed in the log domain.
    others = target.scatter(1, target_classes[:, None], -torch.inf).logsumexp(dim=1)
    return MARGIN * functional.cross_entropy(source, source_classes) + (target.logsumexp(dim=1) - others).mean()


class Mdd(Method):
    needs_extractor = needs_source = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.second = setup.new_classifier()

    def loss(self, step: Step) -> Tensor:
        weight = REVERSAL * reversal_weight(step.progress)
        # One batch, or a classifier with batch norm would not see where the two domains lie.
        logits = self.second(reverse_gradient(torch.cat([step.source.features, step.target.features]), weight))
        source, target = logits.tensor_split([len(step.labels)])
        return margin_disparity(source, step.source.logits.argmax(dim=1), target, step.target.logits.argmax(dim=1))
