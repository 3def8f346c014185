"""What a method is given at each step, and what it gives back."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from uda.adapt.config.settings import Recipe
from uda.errors import InputError
from uda.models.network import Tail


class Output(NamedTuple):
    features: Tensor
    """g, the extractor's output: (batch, width)."""
    logits: Tensor
    """The classifier's output: (batch, classes)."""


class Phase(NamedTuple):
    """One more optimiser step: minimise `loss`, moving only `parameters`."""

    loss: Tensor
    parameters: Sequence[nn.Parameter]


@dataclass(frozen=True)
class Setup:
    """What a method may need to build layers of its own."""

    recipe: Recipe
    model: Tail
    classes: int
    has_source: bool = True

    def new_classifier(self) -> nn.Module:
        """Another classifier with C's layers, and weights of its own."""
        classifier = copy.deepcopy(self.model.classifier)
        for layer in classifier.modules():
            if reset := getattr(layer, "reset_parameters", None):
                reset()
        return classifier


@dataclass(frozen=True)
class Step:
    """One source batch and one target batch. The model runs on each when it is first asked for.

    `dataclasses.replace(step)` is the same step with nothing computed yet, for use after the weights have moved.
    """

    model: Tail
    recipe: Recipe
    progress: float
    """From 0 at the first step towards 1 at the last, or past 1 after the recipe's `schedule_steps`."""
    source_inputs: Tensor
    labels: Tensor
    target_inputs: Tensor
    plain_target_inputs: Tensor
    """`target_inputs` before augmentation."""
    target_rows: Tensor
    """Where the target batch's images stand in the whole target."""

    @cached_property
    def source(self) -> Output:
        if not len(self.labels):
            raise _no_source(self.recipe)
        return self._output(self.source_inputs, source=True)

    @cached_property
    def target(self) -> Output:
        return self._output(self.target_inputs, source=False)

    @property
    def source_loss(self) -> Tensor:
        return self.cross_entropy(self.source.logits)

    def cross_entropy(self, source_logits: Tensor) -> Tensor:
        return functional.cross_entropy(source_logits, self.labels, label_smoothing=self.recipe.label_smoothing)

    def _output(self, inputs: Tensor, *, source: bool) -> Output:
        if not self.recipe.joint_batches:
            return self._finish(self.model.embed(inputs), source)
        rows = slice(len(self.source_inputs)) if source else slice(len(self.source_inputs), None)
        if self.recipe.joint_head and self.model.head.has_batch_norm:  # no other layer mixes a batch's images
            return Output(*(values[rows] for values in self._joint_output))
        return self._finish(self._joint_embeddings[rows], source)

    @cached_property
    def _joint_embeddings(self) -> Tensor:
        return self.model.embed(torch.cat([self.source_inputs, self.target_inputs]))

    @cached_property
    def _joint_output(self) -> Output:
        return self._finish(self._joint_embeddings)

    def _finish(self, embeddings: Tensor, source: bool = False) -> Output:
        features = self.model.head.extract(embeddings, source=source)
        return Output(features, self.model.classifier(features))


class Method(nn.Module):
    """A way to learn from unlabelled images. Layers that a method owns are trained with the model, and not shipped."""

    needs_extractor: ClassVar[bool] = False
    """Whether the method works only by moving G, so that it is pointless where nothing but C trains."""
    needs_source: ClassVar[bool] = False
    """Whether the method compares the target with the source, so that it is refused at once where there is none."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        if self.needs_source and not setup.has_source:
            raise _no_source(setup.recipe)
        if self.needs_extractor and not setup.model.extractor_parameters():
            raise InputError(
                f"The method '{setup.recipe.method}' trains the layers before the classifier, and the head "
                f"'{setup.recipe.head}' on a frozen backbone has none. Use --tune 1 or more, or --method mcc."
            )
        self.recipe = setup.recipe

    def loss(self, step: Step) -> Tensor | float:
        """The term added to the source cross-entropy in the first phase, which moves every parameter."""
        return 0.0

    def source_loss(self, step: Step) -> Tensor | float:
        """What the method's own layers learn from the source's labels. It has full weight even before the ramp."""
        return 0.0

    def phases(self, step: Step) -> Iterator[Phase]:
        """Later phases, given the step afresh. Each is applied before the generator goes on."""
        yield from ()


def _no_source(recipe: Recipe) -> InputError:
    return InputError(
        f"The method '{recipe.method}' compares the target with the source, and nothing can stand in for the source "
        "of a model whose backbone trains. Pass --source, or use auto, mcc or one of the srda methods."
    )
