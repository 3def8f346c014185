import argparse
import copy
import shutil
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from uda.images import InputError
from uda.models.classifiers import library_classifier, module_classifier

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Hyperparameters(dict):
    pass


class Touches:
    def __reduce__(self):
        return shutil.copyfile, ("w.pt", "ran")


@pytest.fixture(scope="module")
def original():
    return timm.create_model("test_resnet", num_classes=3).eval()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load(content, name="test_resnet", classes=3):
    torch.save(content, "w.pt")
    return library_classifier(name, 32, classes, Path("w.pt"))[:2]


FORMS = {
    "plain": lambda model: model.state_dict(),
    "data parallel": lambda model: nn.DataParallel(model).state_dict(),
    "compiled": lambda model: prefixed("module._orig_mod.", model.state_dict()),
    "timm's script": lambda model: {"state_dict": model.state_dict(), "args": argparse.Namespace(out=Path("x"))},
    "with an optimiser": lambda model: {
        "model": model.state_dict(),
        "optimizer": torch.optim.Adam(model.parameters()).state_dict(),
        "best": np.float64(0.9),
        "curve": np.arange(3),
    },
    "with a history": lambda model: {
        "model": model.state_dict(),
        "losses": defaultdict(list, {"train": [1.0]}),
        "recent": deque([1.0], maxlen=5),
    },
    "averaged": lambda model: {
        "model": {key: torch.zeros_like(value) for key, value in model.state_dict().items()},
        "model_ema": torch.optim.swa_utils.AveragedModel(model).state_dict(),
    },
    "any one nest": lambda model: {"net": model.state_dict(), "epoch": 3},
    "lightning": lambda model: {
        "state_dict": prefixed("backbone.", model.state_dict()) | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": Hyperparameters(rate=0.1),
    },
    "code beside the weights": lambda model: {"model": model.state_dict(), "other": Touches()},
}


@pytest.mark.parametrize("form", FORMS)
def test_weights_load_as_people_save_them(form, original):
    backbone, head = load(FORMS[form](original))
    assert torch.equal(head.classifier(backbone.model(IMAGES)), original(IMAGES))
    assert not Path("ran").exists()


@pytest.mark.parametrize("old_format", [False, True])
def test_the_format_is_told_from_the_content(old_format, original):
    if old_format:
        torch.save(original.state_dict(), "w.bin", _use_new_zipfile_serialization=False)
    else:
        safetensors.torch.save_file(original.state_dict(), "w.bin")
    _, head, _ = library_classifier("test_resnet", 32, 3, Path("w.bin"))
    assert torch.equal(head.classifier.weight, original.fc.weight)


HEADS = {
    "dropout": ("test_resnet", "fc", lambda n: nn.Sequential(nn.Dropout(), nn.Linear(96, n))),
    "no bias": ("test_resnet", "fc", lambda n: nn.Linear(96, n, bias=False)),
    "nested": ("test_convnext", "head.fc", lambda n: nn.Sequential(nn.Dropout(), nn.Linear(64, n))),
    "no dropout": ("torchvision:mobilenet_v2", "classifier", lambda n: nn.Linear(1280, n)),
    "whole head": (
        "torchvision:mobilenet_v3_small",
        "classifier",
        lambda n: nn.Sequential(nn.Dropout(), nn.Linear(576, n)),
    ),
    "last of several": (
        "torchvision:mobilenet_v3_small",
        "classifier.3",
        lambda n: nn.Sequential(nn.Dropout(), nn.Linear(1024, n)),
    ),
}


@pytest.mark.parametrize("outputs", [3, 1])
@pytest.mark.parametrize("head", HEADS)
def test_a_fine_tuned_head_predicts_as_it_did(head, outputs):
    name, path, build = HEADS[head]
    library, _, short = name.rpartition(":")
    torch.manual_seed(0)
    model = (torchvision.models.get_model if library else timm.create_model)(short)
    model.set_submodule(path, build(outputs))
    logits = model.eval()(IMAGES)
    expected = logits.softmax(1) if outputs > 1 else torch.cat([1 - logits.sigmoid(), logits.sigmoid()], 1)
    backbone, ours = load(nn.DataParallel(model).state_dict(), name, max(outputs, 2))
    torch.testing.assert_close(ours.classifier(backbone.model(IMAGES)).softmax(1), expected)


class Squeezed(nn.Linear):
    def forward(self, features):
        return torch.sigmoid(super().forward(features)).squeeze()


@pytest.mark.parametrize("ending", ["logit", "module", "function"])
def test_modules_with_one_output(ending):
    torch.manual_seed(0)
    layer = (Squeezed if ending == "function" else nn.Linear)(3072, 1)
    classifier = nn.Sequential(layer, nn.Sigmoid()) if ending == "module" else layer
    _, head = module_classifier(nn.Flatten(), classifier, 32, 2)
    expected = nn.Linear.forward(layer, IMAGES.flatten(1)).sigmoid()
    torch.testing.assert_close(head.classifier(IMAGES.flatten(1)).softmax(1)[:, 1:], expected)


FAULTS = {
    "lacks 'conv1.0.weight'": lambda state: {key: value for key, value in state.items() if key != "conv1.0.weight"},
    "no place for 'projection.weight'": lambda state: prefixed("model.", state) | {"projection.weight": torch.ones(1)},
    r"'fc.bias' is \[5\], not \[3\]": lambda state: state | {"fc.bias": torch.ones(5)},
    "not finite in 'fc.bias'": lambda state: state | {"fc.bias": torch.full((3,), torch.nan)},
    "several such models, under 'student.', 'teacher.'": lambda s: prefixed("student.", s) | prefixed("teacher.", s),
    "several sets of weights": lambda state: {"first": state, "second": copy.deepcopy(state)},
    "2 linear layers, and weights do not say which activation": lambda state: (
        {key: value for key, value in state.items() if not key.startswith("fc.")}
        | prefixed("fc.", nn.Sequential(nn.Linear(96, 96), nn.GELU(), nn.Linear(96, 3)).state_dict())
    ),
    r"'fc.weight' is \[1, 96\], not \[3, 96\]": lambda state: state | {"fc.weight": torch.ones(1, 96)},
    "save model.state_dict": lambda state: nn.Sequential(nn.Linear(1, 1)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_mismatch_names_what_is_at_fault(fault, original):
    with pytest.raises(InputError, match=fault):
        load(FAULTS[fault](dict(original.state_dict())))


@pytest.mark.parametrize("content", [b"", b"not weights at all", b"PK\x03\x04 cut short"])
def test_a_file_of_something_else_is_refused(content):
    Path("w.pt").write_bytes(content)
    with pytest.raises(InputError, match="does not hold a test_resnet"):
        library_classifier("test_resnet", 32, 3, Path("w.pt"))


@pytest.mark.parametrize("cut", [2, 3, 4])
@pytest.mark.parametrize(("outputs", "ending"), [(1, nn.Sigmoid()), (3, nn.Softmax(1))])
def test_modules_that_end_in_probabilities_wherever_they_are_parted(cut, outputs, ending):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, outputs), ending)
    backbone, head = module_classifier(model[:cut], model[cut:], 32, max(outputs, 2))
    ours = head.classifier(backbone.model(IMAGES)).softmax(1)
    torch.testing.assert_close(ours[:, -outputs:], model(IMAGES))
