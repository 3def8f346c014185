import pytest
import torch
from torch import nn

from uda.models.heads import HEADS
from uda.models.network import Tail


@pytest.mark.parametrize(
    ("has_bf16", "training", "library", "expected"),
    [
        (True, True, True, torch.bfloat16),
        (False, True, True, torch.float32),
        (True, False, True, torch.float32),
        (True, True, False, torch.float32),
    ],
)
def test_a_cpu_uses_bf16_only_to_train_a_librarys_backbone(has_bf16, training, library, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    layer, seen = nn.Linear(4, 4), []
    layer.register_forward_hook(lambda *arguments: seen.append(arguments[-1].dtype))
    model = Tail([layer], HEADS["linear"](4, 2), channels_last=library).train(training)
    assert model.embed(torch.ones(3, 4)).dtype == torch.float32
    assert seen == [expected]
