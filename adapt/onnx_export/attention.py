"""timm's attention, rewritten so that its ONNX graph is little but matrix products."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

_TIMM = "timm.layers.attention.Attention"
_PLAIN_PARTS = {"qkv": nn.Linear, "q_norm": nn.Identity, "k_norm": nn.Identity, "norm": nn.Identity}


class _SplitAttention(nn.Module):
    """One product each for queries, keys and values, which saves shuffling and slicing their joint result."""

    def __init__(self, joint: Any, fused: bool) -> None:
        super().__init__()
        self.joint, self.fused = joint, fused
        weights = joint.qkv.weight.detach().chunk(3)
        biases = (
            weights[0].new_zeros(3, len(weights[0])) if joint.qkv.bias is None else joint.qkv.bias.detach().chunk(3)
        )
        self.parts = nn.ModuleList(nn.Linear(1, 1, device="meta") for _ in weights)
        for part, weight, bias, scale in zip(self.parts, weights, biases, (joint.scale, 1, 1), strict=True):
            part.weight, part.bias = nn.Parameter(weight * scale), nn.Parameter(bias * scale)

    def forward(self, tokens: Tensor, attn_mask: Tensor | None = None, **options: Any) -> Tensor:
        if attn_mask is not None or any(options.values()):
            return self.joint(tokens, attn_mask, **options)
        heads, (queries, keys, values) = self.joint.num_heads, (part(tokens) for part in self.parts)
        if self.fused:
            mixed, *_ = torch.onnx.ops.attention(
                queries, keys, values, q_num_heads=heads, kv_num_heads=heads, scale=1.0
            )
            return self.joint.proj(mixed)
        queries, keys, values = (part.unflatten(2, (heads, -1)) for part in (queries, keys, values))
        mixed = (queries.transpose(1, 2) @ keys.permute(0, 2, 3, 1)).softmax(dim=-1) @ values.transpose(1, 2)
        return self.joint.proj(mixed.transpose(1, 2).flatten(2))


def with_split_attention(module: nn.Module, *, fused: bool) -> nn.Module:
    """A copy that computes the same, or `module` itself if it has none. `fused` needs ONNX's opset 23."""
    paths = [path for path, layer in module.named_modules(remove_duplicate=False) if path and _is_plain(layer)]
    if not paths:
        return module
    twin = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
    for path in paths:
        if _is_plain(layer := twin.get_submodule(path)):  # a block may be reached by two paths
            twin.set_submodule(path, _SplitAttention(layer, fused))
    return twin


def _is_plain(layer: nn.Module) -> bool:
    return (
        f"{type(layer).__module__}.{type(layer).__name__}" == _TIMM
        and getattr(layer, "gate", None) is None
        and all(type(getattr(layer, name, None)) is kind for name, kind in _PLAIN_PARTS.items())
    )
