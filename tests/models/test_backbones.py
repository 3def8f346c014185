from functools import partial

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from uda.images import InputError, Resize, RunError
from uda.models.architecture import Architecture
from uda.models.backbones import IMAGENET, create_backbone
from uda.models.network import Network, to_unit_range

IMAGES = torch.randint(256, (3, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "blocks"),
    [("test_vit", 6), ("test_resnet", 4), ("test_convnext", 4), ("test_efficientnet", 5), ("torchvision:resnet18", 8)],
)
def test_stages_compute_what_the_whole_model_does(name, blocks):
    backbone = create_backbone(name, 64, pretrained=False)
    images = to_unit_range(IMAGES)
    whole = backbone.model(backbone.normalise(images))
    assert len(backbone.stages) == blocks + 1
    assert torch.allclose(nn.Sequential(*backbone.stages)(images)[:, : whole.shape[1]], whole, atol=1e-5)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
@pytest.mark.parametrize("tune", ["head", 1, 3, "all"])
def test_prefix_and_tail_share_out_the_weights_and_agree_with_the_whole(name, tune):
    network = Network(Architecture(name, "bottleneck", Resize(64), tune), 5)
    prefix, tail = network.prefix(), network.tail()
    frozen, trained = set(prefix.parameters()), set(tail.parameters())
    assert frozen.isdisjoint(trained)
    assert frozen | trained == set(network.parameters())
    assert len(tail.stages) == {"head": 0, "all": len(network.backbone.stages)}.get(tune, tune)
    whole = nn.Sequential(*network.backbone.stages)(to_unit_range(IMAGES))
    assert torch.allclose(tail.embed(prefix(IMAGES)), whole, atol=1e-5)


def test_more_blocks_than_there_are_is_refused():
    with pytest.raises(InputError, match="more than the 4 blocks"):
        Network(Architecture("test_resnet", "bottleneck", Resize(64), 5), 2)


@pytest.mark.parametrize("name", ["resnet81", "hf-hub:someone/model", "local-dir:/", "torchvision:resnet81"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(InputError, match="Unknown backbone"):
        create_backbone(name, 64, pretrained=False)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_weights_come_from_a_file(library, tmp_path):
    original = timm.create_model("resnet18") if library == "timm" else torchvision.models.resnet18()
    safetensors.torch.save_file(original.state_dict(), tmp_path / "w.safetensors")
    name = "resnet18" if library == "timm" else "torchvision:resnet18"
    backbone = create_backbone(name, 64, pretrained=True, weights=tmp_path / "w.safetensors")
    assert torch.equal(backbone.model.layer4[1].conv2.weight, original.layer4[1].conv2.weight)


def test_weights_of_another_model_are_refused(tiny_backbone):
    with pytest.raises(InputError, match="does not hold weights for test_resnet"):
        create_backbone("test_resnet", 32, pretrained=True, weights=tiny_backbone("test_vit")["backbone_weights"])


def test_a_failed_download_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(RunError, match="--backbone-weights FILE"):
        create_backbone("resnet18.a1_in1k", 64, pretrained=True)


@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "vit_small_patch16_dinov3"])
def test_eva_and_dinov3_are_cut_into_blocks(name, monkeypatch):
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, depth=3))
    network = Network(Architecture(name, "bottleneck", Resize(64), 2), 5)
    prefix, tail, backbone = network.prefix(), network.tail(), network.backbone
    assert set(prefix.parameters()) ^ set(tail.parameters()) == set(network.parameters())
    assert set(backbone.model.blocks[1:].parameters()) < set(tail.parameters())
    assert torch.equal(tail.embed(prefix(IMAGES)), backbone.model(backbone.normalise(to_unit_range(IMAGES))))


@pytest.mark.parametrize("name", ["googlenet", "inception_v3"])
def test_an_inception_is_the_published_network_however_it_is_built(name, monkeypatch):
    published = torchvision.models.get_model(name, transform_input=True, init_weights=False)
    for layer in published.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1  # or an untrained network's output hardly depends on its input
    images = nn.functional.interpolate(to_unit_range(IMAGES), 299 if name == "inception_v3" else 96)[:2]
    normalised = torchvision.transforms.Normalize(*IMAGENET)(images)
    with torch.no_grad():
        published(normalised)
        state, published.fc = published.state_dict(), nn.Identity()
        monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
        first, again = (create_backbone(f"torchvision:{name}", 96, pretrained=choice) for choice in (True, False))
        again.load_state_dict(first.state_dict())
        stages = nn.Sequential(*again.stages)
        assert torch.allclose(stages(images), published.eval()(normalised), atol=0.02)
        assert stages.train()(images[..., :96, :96]).shape == (2, again.width)
