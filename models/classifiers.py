"""A user's own trained classifier, parted into an extractor G and a classifier C that predict exactly as it did."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from uda.errors import InputError
from uda.images import Resize
from uda.models.backbones import (
    IMAGENET,
    INCEPTIONS,
    TORCHVISION,
    Backbone,
    Normalise,
    check_backbone,
    first_paragraph,
    timm_model,
)
from uda.models.heads import Head
from uda.models.small import SMALL_NETWORKS
from uda.models.tuned_heads import Logarithm, TwoClasses, last_step, make_head_plain, with_its_head
from uda.models.weight_files import load_whole, read_state, unwrapped

OWN_HEAD = "own"
MAX_WIDTH = 8192


class Preprocessing(NamedTuple):
    resize: Resize
    mean: Sequence[float]
    std: Sequence[float]


def usual_preprocessing(name: str) -> Preprocessing:
    """What the library evaluates the model `name` with."""
    check_backbone(name)
    if name in SMALL_NETWORKS or name in INCEPTIONS:  # no weight says whether an Inception rescales its input
        raise InputError(f"A file of weights is not enough to rebuild {name}. In Python, pass it as OwnModules.")
    if name.startswith(TORCHVISION):
        from torchvision import models

        known = models.get_model_weights(name.removeprefix(TORCHVISION))
        preset = getattr(known, "IMAGENET1K_V1", known.DEFAULT).transforms()
        size, side = preset.crop_size[0], preset.resize_size[0]
        fraction = min(1.0, size / (side + 1e-6))  # the rule rounds down, so it must not fall just short of the side
        return Preprocessing(Resize(size, "crop", fraction, preset.interpolation.value), preset.mean, preset.std)
    import timm

    config = timm.models.get_pretrained_cfg(name)
    if config is None:
        return Preprocessing(Resize(224, "crop", 0.875), *IMAGENET)
    resize = Resize(config.input_size[-1], "crop", min(1.0, config.crop_pct), config.interpolation)
    return Preprocessing(resize, config.mean, config.std)


def library_classifier(
    name: str, image_size: int, classes: int, weights: Path | None = None, *, plain_head: bool = False
) -> tuple[Backbone, Head, bool]:
    """C is the model's last linear layer. If its logits come from anything else, G is all of it.

    A `plain_head` is one linear layer where the library has several. The result says whether the `weights` have one.
    """
    check_backbone(name)
    if name.startswith(TORCHVISION):
        from torchvision import models

        model = models.get_model(name.removeprefix(TORCHVISION), num_classes=classes)
    else:
        model = timm_model(name, image_size, classes)
    example = torch.zeros(1, 3, image_size, image_size)
    with _running(name, image_size):
        path = _last_layer(model.eval(), example)
    if weights is not None:
        with _loading(weights, name, classes):
            state = unwrapped(read_state(weights), model)
            state, plain_head = with_its_head(state, model, path) if path else (state, False)
    if path and plain_head:
        path = make_head_plain(model, path, example)
    if weights is not None:
        with _loading(weights, name, classes):
            load_whole(model, state)
    classifier: nn.Module = nn.Identity()
    if path:
        classifier = model.get_submodule(path)
        model.set_submodule(path, nn.Identity())
    with _running(name, image_size):
        backbone = Backbone(model, Normalise(*IMAGENET), image_size, as_it_is=True)
    return backbone, Head(nn.Identity(), backbone.width, classifier), plain_head


@contextmanager
def _loading(weights: Path, name: str, classes: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # safetensors, zipfile, pickle and torch each raise their own types
        raise InputError(
            f"{weights} does not hold a {name} with {classes:,} classes: {first_paragraph(error).rstrip('.')}. "
            "Check --backbone, --classes and --image-size. Pass a model with layers of your own as OwnModules."
        ) from error


@contextmanager
def _running(name: str, image_size: int) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} does not work on images of {image_size} pixels: {error}") from error


class _Flattened(nn.Module):
    """Any extractor, with one row for each image. It is not cut into stages, as its code may do anything."""

    def __init__(self, extractor: nn.Module) -> None:
        super().__init__()
        self.extractor = extractor

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.extractor(images.contiguous())
        return features.flatten(1)


def module_classifier(
    extractor: nn.Module, classifier: nn.Module, image_size: int, classes: int
) -> tuple[Backbone, Head]:
    extractor, classifier = (copy.deepcopy(part).cpu().float().eval() for part in (extractor, classifier))
    try:
        with torch.enable_grad():  # the outputs' history shows a last sigmoid or softmax, in either part
            features = extractor.requires_grad_()(torch.zeros(2, 3, image_size, image_size))
            outputs = classifier.requires_grad_()(features)
        shape = tuple(outputs.shape)
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"classifier(extractor(images)) fails on RGB images of {image_size} pixels: {first_paragraph(error)}"
        ) from error
    if not isinstance(features, Tensor) or features[0].numel() > MAX_WIDTH:
        raise InputError(f"The extractor must give one tensor, with at most {MAX_WIDTH:,} values an image. Pool them.")
    binary = classes == 2 and shape in ((2,), (2, 1))
    if shape != (2, classes) and not binary:
        raise InputError(f"For 2 images and {classes:,} classes the classifier gave {shape} values, not {2, classes}.")
    backbone = Backbone(_Flattened(extractor), Normalise(*IMAGENET), image_size, whole=True)
    reshaped = nn.Sequential(nn.Unflatten(1, features.shape[1:]), classifier)
    if binary:
        reshaped.append(TwoClasses(outputs))
    elif last_step(outputs).startswith("Softmax"):
        reshaped.append(Logarithm())
    return backbone, Head(nn.Identity(), backbone.width, reshaped)


@torch.no_grad()
def _last_layer(model: nn.Module, example: Tensor) -> str | None:
    """The linear layer whose output the model returns untouched."""
    outputs: dict[nn.Module, Tensor] = {}
    layers = {path: layer for path, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    hooks = [
        layer.register_forward_hook(lambda layer, _, output: outputs.__setitem__(layer, output))
        for layer in layers.values()
    ]
    logits = model(example)
    for hook in hooks:
        hook.remove()
    return next((path for path, layer in layers.items() if outputs.get(layer) is logits), None)
