"""Cutting a backbone into stages that run one after another, so that any number of them can be frozen."""

import copy
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class _Call(nn.Module):
    """One forward method of a vision transformer, seeing only the layers that the method uses."""

    def __init__(self, model: nn.Module, method: str, layers: tuple[str, ...], *, with_tokens: bool) -> None:
        super().__init__()
        self.view, self.method = copy.copy(model), method
        self.view._modules = OrderedDict(
            (name, layer if name in layers or layer is None else nn.Sequential())
            for name, layer in model._modules.items()
        )
        if not with_tokens:
            self.view._parameters = OrderedDict()

    def forward(self, values: Tensor) -> Tensor:
        result: Tensor = getattr(self.view, self.method)(values)
        return result


class _WithMeanPatch(nn.Module):
    def __init__(self, pool: nn.Module, first_patch: int) -> None:
        super().__init__()
        self.pool, self.first_patch = pool, first_patch

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.pool(tokens), tokens[:, self.first_patch :].mean(dim=1)], dim=1)


class _Rotated(nn.Module):
    """A block of an EVA, with the rotary position embedding that the whole model hands it."""

    def __init__(self, block: nn.Module, rope: Tensor | None) -> None:
        super().__init__()
        self.block = block
        self.register_buffer("rope", rope, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        result: Tensor = self.block(tokens, rope=self.rope)
        return result


def transformer_stages(model: nn.Module, *, with_mean_patch: bool) -> list[nn.Module]:
    """The patch embedding, then each block of a timm `VisionTransformer`. The last block also pools.

    `with_mean_patch` appends the mean patch token to a class token. It costs nothing, and carries over to a new
    domain better than the class token alone.
    """
    stem = _Call(model, "forward_features", ("patch_embed", "pos_drop", "norm_pre"), with_tokens=True)
    pool: nn.Module = _Call(model, "forward_head", ("attn_pool", "fc_norm"), with_tokens=False)
    if with_mean_patch and getattr(model, "global_pool", None) == "token":
        pool = _WithMeanPatch(pool, getattr(model, "num_prefix_tokens", 1))
    *blocks, last = model.get_submodule("blocks").children()
    return [stem, *blocks, nn.Sequential(last, model.get_submodule("norm"), pool)]


@torch.no_grad()
def rotary_stages(model: Any, example: Tensor) -> list[nn.Module]:
    """The same for timm's `Eva`, the class of EVA-02 and DINOv3 too. One that learns its rotations stays whole."""
    if model.rope is not None and any(True for _ in model.rope.parameters()):
        return [model]
    _, rope = model._pos_embed(model.patch_embed(example))
    stem = _Call(model, "forward_features", ("patch_embed", "pos_drop", "rope", "norm_pre"), with_tokens=True)
    pool = _Call(model, "forward_head", ("attn_pool", "fc_norm"), with_tokens=False)
    *blocks, last = (_Rotated(block, rope) for block in model.blocks)
    return _if_the_same([stem, *blocks, nn.Sequential(last, model.norm, pool)], model, example)


def chained_stages(model: nn.Module, example: Tensor) -> list[nn.Module]:
    """A stage for each block of a model that runs its children in order, as most convolutional ones do.

    A model that does anything else with `example` stays in one piece.
    """
    stages = [nn.Sequential()]
    for name, child in model.named_children():
        chained = isinstance(child, nn.Sequential)
        for layer in child.children() if chained else [child]:
            if chained and any(True for _ in layer.children()) and len(stages[-1]):
                stages.append(nn.Sequential())
            stages[-1].append(layer)
        if name == "avgpool":  # torchvision flattens here, outside any layer
            stages[-1].append(nn.Flatten())
    return _if_the_same(stages, model, example)


@torch.no_grad()
def _if_the_same(stages: Sequence[nn.Module], model: nn.Module, example: Tensor) -> list[nn.Module]:
    try:
        same = torch.equal(nn.Sequential(*stages).eval()(example), model(example))
    except (RuntimeError, TypeError, ValueError, AssertionError):
        same = False
    return [*stages] if same else [model]
