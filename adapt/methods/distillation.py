"""Knowledge distillation. `distil` uses it, and `--method` cannot, since it needs a teacher's answers."""

from torch import Tensor
from torch.nn import functional

from uda.adapt.methods.base import Method, Setup, Step

_TEMPERATURE, _WEIGHT = 2.0, 3.0


class Distillation(Method):
    """Match the teacher's softened probabilities (Hinton et al. 2015), at a weight that outranks the source.

    `goals` is (images, classes). The target is those images, and then any rounds of views of them in the same order.
    """

    softened: Tensor

    def __init__(self, setup: Setup, goals: Tensor) -> None:
        super().__init__(setup)
        self.register_buffer("softened", functional.normalize(goals ** (1 / _TEMPERATURE), p=1))

    def loss(self, step: Step) -> Tensor:
        goals = self.softened[step.target_rows % len(self.softened)]
        ours = (step.target.logits / _TEMPERATURE).log_softmax(dim=1)
        return _WEIGHT * _TEMPERATURE**2 * functional.kl_div(ours, goals, reduction="batchmean")
