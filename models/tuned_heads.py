"""The heads that fine-tuning puts on a library's model, recognised from a file's weights."""

import torch
from torch import Tensor, nn

from uda.models.weight_files import State


def with_its_head(state: State, model: nn.Module, last: str) -> tuple[State, bool]:
    """`state` under `model`'s own keys, where one linear layer took the place of its `last`, or of its whole head.

    Dropout has no weights, and does nothing to a prediction: it only moves the layer's keys, from `fc` to `fc.1`.
    Also says whether the whole head went, so that `model` needs `make_head_plain` first.
    """
    wanted, head = model.state_dict(), last.partition(".")[0]
    layers = [key.removesuffix(".weight") for key in state if key.startswith(f"{head}.") and key.endswith(".weight")]
    linear = [layer for layer in layers if state[f"{layer}.weight"].ndim == 2]
    moved = [layer for layer in linear if layer == last or f"{layer}.weight" not in wanted]
    if len(moved) > 1:
        raise ValueError(
            f"its '{head}' has {len(linear)} linear layers, and weights do not say which activation lies between them"
        )
    lost = [key for key in wanted if key.startswith(f"{head}.") and not key.startswith(f"{last}.") and key not in state]
    plain = bool(lost) and len(layers) == len(linear) == 1 and isinstance(model.get_submodule(head), nn.Sequential)
    if not (plain or moved):
        return state, False
    given, own = (linear[0], f"{head}.1") if plain else (moved[0], last)
    state = dict(state)
    weight, bias = state.pop(f"{given}.weight"), state.pop(f"{given}.bias", None)
    if bias is None and f"{last}.bias" in wanted:
        bias = weight.new_zeros(len(weight))
    two = len(weight) == 1 and len(wanted[f"{last}.weight"]) == 2
    for name, values in (("weight", weight), ("bias", bias)):
        if values is not None:
            state[f"{own}.{name}"] = _both_classes(values, dim=0) if two else values
    return state, plain


def make_head_plain(model: nn.Module, last: str, example: Tensor) -> str:
    """Put one linear layer in place of the several that end in `last`, and give its path."""
    head, classes, widths = last.partition(".")[0], model.get_parameter(f"{last}.weight").shape[0], []
    hook = model.get_submodule(head).register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].numel()))
    with torch.no_grad():
        model(example)
    hook.remove()
    model.set_submodule(head, nn.Sequential(nn.Flatten(), nn.Linear(widths[0], classes)).eval())
    return f"{head}.1"


def last_step(outputs: Tensor) -> str:
    """Autograd's name for what was last done to `outputs`, reshaping aside."""
    step = outputs.grad_fn
    while step is not None and step.name().startswith(("View", "Squeeze", "Unsqueeze", "Select", "Reshape")):
        step = step.next_functions[0][0]
    return "" if step is None else step.name()


class Logarithm(nn.Module):
    """From a softmax's output back to logits."""

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities.clamp_min(1e-30).log()


class TwoClasses(nn.Module):
    """From the one output of a binary classifier, before its sigmoid or after, to a logit for each class."""

    def __init__(self, example: Tensor) -> None:
        """`example` is such an output, with the history that autograd kept of it."""
        super().__init__()
        self.after_sigmoid = last_step(example).startswith("Sigmoid")

    def forward(self, outputs: Tensor) -> Tensor:
        outputs = outputs.reshape(-1, 1)
        return _both_classes(outputs.logit(eps=1e-7) if self.after_sigmoid else outputs, dim=1)


def _both_classes(values: Tensor, dim: int) -> Tensor:
    """The softmax of -x/2 and x/2 gives the second class the sigmoid of x."""
    return torch.cat([-values / 2, values / 2], dim)
