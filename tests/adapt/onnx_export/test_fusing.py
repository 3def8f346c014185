import numpy as np
import onnx
import pytest
import timm
import torch

from uda.adapt.data.frozen_pass import probe_images, weights_digest
from uda.adapt.onnx_export.conversion import to_onnx
from uda.infer.session import Session
from uda.models.network import Prefix


@pytest.mark.parametrize(
    ("options", "fused"),
    [({"init_values": 1.0}, True), ({"qkv_bias": False}, True), ({"init_values": 1.0, "qk_norm": True}, False)],
)
def test_a_fused_transformer_gives_what_torch_does_and_leaves_the_network_alone(options, fused):
    torch.manual_seed(0)
    prefix = Prefix(timm.create_model("test_vit", img_size=32, num_classes=0, **options)).eval().requires_grad_(False)
    for weight in prefix.parameters():
        weight += 0.1 * torch.randn_like(weight)
    before, image = weights_digest(prefix), probe_images(32, 1)
    model = to_onnx(prefix, 32, ["output"], portable=False)
    assert weights_digest(prefix) == before
    heads = [{part.name for part in node.attribute} for node in model.graph.node if node.op_type == "Attention"]
    assert any("q_num_heads" in names for names in heads) == fused
    onnx.checker.check_model(model)
    ours = Session(model.SerializeToString(), "cpu")(image)["output"]
    np.testing.assert_allclose(ours, prefix(torch.from_numpy(image)), atol=1e-4)
