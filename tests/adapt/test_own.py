"""A user's own classifier: used as it is, and adapted with no source images."""

import copy
import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision import transforms

from uda.adapt import OwnModules, OwnWeights, Trained, adapt, evaluate, export, score
from uda.adapt.methods import Method
from uda.images import InputError, open_images
from uda.infer import Predictor

CLASSES = ["rings", "across", "down"]  # not in the order of their names
NORMALISATION = {"mean": [0.5], "std": [0.25]}
PLAIN = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])


def trained_on(folder, model):
    files = sorted(folder.glob("*/*"))
    images = torch.stack([PLAIN(Image.open(file)) for file in files])
    labels = torch.tensor([CLASSES.index(file.parent.name) for file in files])
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    return model.eval()


def probabilities(model, images):
    return np.stack([record.outputs.probabilities for record in model.records(open_images(images, labels=False))])


@pytest.fixture(scope="module")
def saved(patterns, tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("own")
    model = trained_on(patterns.source, timm.create_model("test_resnet", num_classes=3))
    torch.save(model.state_dict(), folder / "w.pt")
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    own = OwnWeights("test_resnet", folder / "w.pt", classes=folder / "classes.txt", image_size=32, **NORMALISATION)
    flags = {"backbone": own.backbone, "weights": own.weights, "classes": own.classes, "image_size": 32}
    return SimpleNamespace(model=model, own=own, flags=flags | {"mean": "0.5,0.5,0.5", "std": "0.25"})


@pytest.fixture(scope="module")
def fogged(patterns, tmp_path_factory):
    """The labelled target, so much paler than the source that a network's batch-norm statistics no longer fit."""
    folder = tmp_path_factory.mktemp("fogged")
    for file in patterns.labelled.glob("*/*"):
        (folder / file.parent.name).mkdir(exist_ok=True)
        Image.open(file).point(lambda value: 190 + value // 4).save(folder / file.parent.name / file.name)
    return folder


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_vit", "test_convnext", "torchvision:resnet18", "torchvision:squeezenet1_1"]
)
def test_it_predicts_as_the_original_does_under_its_librarys_transform(name):
    if name.startswith("torchvision:"):
        original = torchvision.models.get_model(name.partition(":")[2], num_classes=3).eval()
        transform = torchvision.models.get_model_weights(name.partition(":")[2]).IMAGENET1K_V1.transforms()
    else:
        original = timm.create_model(name, num_classes=3).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
    torch.save(original.state_dict(), "w.pt")
    coarse = np.random.default_rng(0).integers(256, size=(9, 14, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((1301, 900)).save("photo.jpg")  # large enough for reduced decoding to show
    ours = probabilities(Trained.of(OwnWeights(name, "w.pt", classes=CLASSES)), "photo.jpg")
    theirs = original(transform(Image.open("photo.jpg"))[None]).softmax(dim=1)
    assert np.abs(ours - theirs.detach().numpy()).max() < 1e-6


def test_evaluate_score_and_export_take_it_as_it_is(saved, patterns, fogged, uda):
    files = sorted(fogged.glob("*/*"))
    expected = saved.model(torch.stack([PLAIN(Image.open(file)) for file in files])).softmax(dim=1).detach().numpy()
    right = np.mean([CLASSES[row.argmax()] == file.parent.name for row, file in zip(expected, files, strict=True)])
    done = uda("evaluate", fogged, "--json", **saved.flags)
    assert json.loads(done.stdout)["accuracy"] == pytest.approx(right)
    assert "--image-size 32 --resize stretch --interpolation bilinear" in done.stderr

    exported = export(saved.own).path
    with pytest.raises(InputError, match="already there"):
        export(saved.own)
    assert np.abs(probabilities(Predictor(exported), fogged) - expected).max() < 1e-4
    first, second = score([saved.own, exported], patterns.source)
    assert first.lsd == pytest.approx(second.lsd, abs=1e-4)
    assert first.estimated_accuracy.value > 0.9


def test_it_gains_with_no_source_and_its_classifier_stays_as_it_was(saved, fogged, uda):
    result = json.loads(uda("adapt", "--json", target=fogged, steps=20, out="run", **saved.flags).stdout)
    assert result["verdict"] == "improved"
    adapted, before = Trained.load("run"), Trained.load("run", source_only=True)
    assert torch.equal(adapted.network.head.classifier.weight, saved.model.fc.weight)
    assert np.array_equal(probabilities(before, fogged), probabilities(Trained.of(saved.own), fogged))
    assert evaluate(fogged, saved.own).accuracy + 0.2 < evaluate(fogged, "run").accuracy > 0.9

    words = shlex.split(json.loads(Path("run/run.json").read_text())["command"])
    uda(*words[1:], out="again")
    assert Path("again/model.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()


@pytest.mark.parametrize("counts", [(15, 0, 0), (0, 15, 15)])
def test_a_target_with_few_classes_is_not_spread_over_all(counts, saved, patterns):
    files = [
        file
        for name, count in zip(CLASSES, counts, strict=True)
        for file in sorted((patterns.source / name).iterdir())[:count]
    ]
    truth = [CLASSES.index(file.parent.name) for file in files]
    naive = copy.deepcopy(saved.model).train()(torch.stack([PLAIN(Image.open(file)) for file in files]))
    assert np.mean(naive.argmax(dim=1).numpy() == truth) < 0.9, "every layer's statistics would do harm"
    run = adapt(target=files, model=saved.own, steps=4).run
    assert np.mean(probabilities(Trained.load(run), files).argmax(axis=1) == truth) > 0.94


def test_a_run_from_a_head_of_dropout_and_one_sigmoid_loads_again_and_exports(patterns):
    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v3_small()
    model.classifier = nn.Sequential(nn.Dropout(), nn.Linear(576, 1), nn.Sigmoid())
    files = sorted(patterns.source.glob("*/*"))[::5]
    images = torch.stack([PLAIN(Image.open(file)) for file in files])
    torch.optim.swa_utils.update_bn([images], model)
    torch.save(model.eval().state_dict(), "w.pt")
    own = OwnWeights("torchvision:mobilenet_v3_small", "w.pt", classes=["ok", "crack"], image_size=32, **NORMALISATION)
    expected = model(images).detach().numpy()
    assert np.abs(probabilities(Trained.of(own), files)[:, 1:] - expected).max() < 1e-5 < expected.std()
    run = adapt(target=files, model=own, steps=1).run
    exported = Predictor(export(run, precision="fp32").path)
    assert np.abs(probabilities(exported, files) - probabilities(Trained.load(run), files)).max() < 1e-3


class Ruinous(Method):
    def loss(self, step):
        return 100 * nn.functional.cross_entropy(step.target.logits, torch.zeros_like(step.target_rows))


def test_the_targets_statistics_ship_alone_when_training_does_harm(saved, fogged):
    result = adapt(target=fogged, method=Ruinous, model=saved.own, steps=15, config={"learning_rate": 0.01})
    assert (result.shipped, result.verdict) == ("batch-norm", "improved")
    weights = Trained.load(result.run).network.backbone.model.get_parameter("conv1.0.weight")
    assert torch.equal(weights, saved.model.conv1[0].weight)


def test_a_source_is_matched_to_its_classes_by_name(saved, patterns):
    result = adapt(patterns.source, patterns.target, "daln", model=saved.own, steps=10)
    trained = Trained.load(result.run)
    assert trained.metadata.classes == CLASSES
    records = trained.records(open_images(patterns.source, labels=True))
    assert all(CLASSES[record.outputs.probabilities.argmax()] == record.label for record in records)
    Path("two").mkdir()
    for name in CLASSES[:2]:
        Path("two", name).symlink_to(patterns.source / name)
    with pytest.raises(InputError, match="no image of the model's class 'down'"):
        adapt("two", patterns.target, model=saved.own)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"method": name}, "compares the target with the source") for name in ("daln", "dann", "cdan", "mdd", "mcd")),
        ({"tune": "head"}, "would train nothing"),
        ({"backbone": "resnet18"}, "has its own backbone"),
    ],
)
def test_what_cannot_work_without_a_source_says_so(options, message, saved, patterns):
    with pytest.raises(InputError, match=message):
        adapt(target=patterns.target, model=saved.own, **options)
    assert not Path("runs").exists()


class Extractor(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 12, 5, 2), nn.BatchNorm2d(12), nn.ReLU(), nn.MaxPool2d(7))

    def forward(self, images):
        return self.layers(images).view(images.size(0), -1)  # `view` fails on channels-last maps


def test_any_modules_are_adapted_in_a_copy_and_ship_as_onnx(patterns, fogged):
    torch.manual_seed(0)
    classifier = nn.Sequential(nn.Linear(48, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))
    model = trained_on(patterns.source, nn.Sequential(Extractor(), classifier))
    untouched = {key: value.clone() for key, value in model.state_dict().items()}
    own = OwnModules(*model, classes=CLASSES, image_size=32, **NORMALISATION)
    run = adapt(target=fogged, model=own, steps=20).run
    assert all(torch.equal(value, untouched[key]) for key, value in model.state_dict().items())
    assert evaluate(fogged, own).accuracy + 0.2 < evaluate(fogged, run).accuracy
    assert score(run)[0].count == 45

    again = Trained.load(run, like=own)
    assert np.abs(probabilities(again, fogged) - probabilities(Predictor(run), fogged)).max() < 1e-4
    assert torch.equal(again.network.head.classifier[1][1].running_mean, classifier[1].running_mean)
    with pytest.raises(InputError, match="only their own code can rebuild"):
        Trained.load(run)
    with pytest.raises(InputError, match="fails on RGB images of 64 pixels"):
        Trained.of(OwnModules(*model, classes=CLASSES, image_size=64, **NORMALISATION))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "\ufeffrings\r\nacross \r\ndown\r\n\r\n"),
        ("c.json", '["rings", "across", "down"]'),
        ("c.json", '{"across": 1, "down": 2, "rings": 0}'),
        ("c.json", '{"2": "down", "0": "rings", "1": "across"}'),
        ("config.json", '{"hidden_size": 8, "id2label": {"2": "down", "0": "rings", "1": "across"}}'),
        ("config.json", '{"num_classes": 3, "label_names": ["rings", "across", "down"], "pretrained_cfg": {}}'),
    ],
)
def test_classes_are_read_as_people_save_them(name, text, saved):
    Path(name).write_bytes(text.encode())
    assert OwnWeights("test_resnet", saved.own.weights, classes=name).class_names() == CLASSES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.txt", "a\n\nb", "Line 2"),
        ("c.txt", "a\nb\na", "repeat 'a'"),
        ("c.json", '{"a": 1, "b": 2}', "indices 0, 1, 2"),
        ("config.json", '{"architecture": "resnet18", "num_classes": 3}', "under 'id2label'"),
        ("c.json", "[a, b]", "not a list of classes"),
    ],
)
def test_doubtful_classes_are_refused(name, text, message, saved):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        OwnWeights("test_resnet", saved.own.weights, classes=name)


def test_half_a_description_is_refused(saved, patterns, uda):
    assert "Add --classes" in uda("score", code=2, backbone="test_resnet", weights=saved.own.weights).stderr
    assert "takes numbers" in uda("export", code=2, **saved.flags | {"mean": "imagenet"}).stderr
