"""Giving a trained classifier more classes: new ones that a user names, and `unknown`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_NEVER = -1e4  # a logit whose probability is exactly 0


class WithAddedClasses(nn.Module):
    """Any classifier, and a linear one for `count` more classes. Until that is trained, they are never predicted."""

    def __init__(self, classifier: nn.Module, width: int, count: int) -> None:
        super().__init__()
        self.known, self.added = classifier, nn.Linear(width, count)
        nn.init.zeros_(self.added.weight)
        nn.init.constant_(self.added.bias, _NEVER)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.known(features), self.added(features)], dim=1)

    @torch.no_grad()
    def copy_rows(self, earlier: nn.Linear, places: list[int]) -> None:
        """Keep what was learnt of the classes that had been added before, which now stand at these `places`."""
        self.added.weight[places], self.added.bias[places] = earlier.weight, earlier.bias

    def start_from(self, features: Tensor, goals: Tensor) -> None:
        """Fit the added classes alone to the probabilities `goals`. At a backbone's rate they would never catch up."""
        with torch.no_grad():
            known, scale = self.known(features), features.square().sum(dim=1).mean()
        self.added.reset_parameters()
        optimiser = torch.optim.LBFGS(self.added.parameters(), max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            value = functional.cross_entropy(torch.cat([known, self.added(features)], dim=1), goals)
            value = value + 1e-5 * scale * self.added.weight.square().sum()
            value.backward()
            return value

        optimiser.step(loss)
