"""Rewriting timm's transformer blocks, with the same function, so that onnxruntime runs them in fewer steps."""

import copy
from typing import cast

import torch
from timm.layers.attention import Attention
from timm.layers.mlp import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

ATTENTION_OPSET = 23


class _OneStepAttention(nn.Module):
    """As ONNX's `Attention`, which takes the heads side by side. Parting and transposing them would copy each."""

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.heads, self.proj, joint = attention.num_heads, attention.proj, attention.qkv
        self.parts = nn.ModuleList(nn.Linear(1, 1, bias=joint.bias is not None) for _ in range(3))
        for name, values in joint.named_parameters():
            for part, third in zip(self.parts, values.chunk(3), strict=True):
                setattr(part, name, nn.Parameter(third.clone()))

    def forward(self, tokens: Tensor, **_masks: object) -> Tensor:
        query, key, value = (part(tokens) for part in self.parts)
        mixed, *_ = torch.onnx.ops.attention(query, key, value, q_num_heads=self.heads, kv_num_heads=self.heads)
        return self.proj(mixed)


@torch.no_grad()
def with_fused_blocks(module: nn.Module) -> nn.Module:
    """A copy. A block with more than the usual layers, such as a norm on its queries, stays as it is."""
    module = copy.deepcopy(module)
    for block in [layer for layer in module.modules() if type(layer) is Block and _is_usual(layer)]:
        for name, last in (("ls1", "attn.proj"), ("ls2", "mlp.fc2")):
            if (gain := getattr(block.get_submodule(name), "gamma", None)) is not None:
                for values in block.get_submodule(last).parameters():
                    values.transpose(0, -1).mul_(gain)
                setattr(block, name, nn.Identity())
        block.attn = _OneStepAttention(cast(Attention, block.attn))
    return module


def _is_usual(block: Block) -> bool:
    working = {name for name, layer in block.attn.named_children() if not isinstance(layer, nn.Identity | nn.Dropout)}
    return type(block.attn) is Attention and type(block.mlp) is Mlp and working == {"qkv", "proj"}
