"""Backbones by name: timm's, torchvision's and our own small ones."""

import difflib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uda.errors import InputError, RunError
from uda.models.small import SMALL_NETWORKS
from uda.models.stages import chained_stages, rotary_stages, transformer_stages
from uda.models.weight_files import load_whole, read_state, unwrapped

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_IMAGE_SIZE = 224
TORCHVISION = "torchvision:"
INCEPTIONS = {f"{TORCHVISION}googlenet": ("aux1", "aux2"), f"{TORCHVISION}inception_v3": ("AuxLogits",)}
"""Each with its auxiliary classifiers. Their published weights take values from -1 to 1."""
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Normalise(nn.Module):
    """From pixel values between 0 and 1 to the range that the weights were trained on."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(1, -1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class Backbone(nn.Module):
    """A model without its classifier. `stages`, run in order, map images from 0 to 1 to embeddings.

    With `as_it_is` the embedding is the one that the model's own classifier took. A `whole` model is a single stage.
    """

    def __init__(
        self, model: nn.Module, normalise: Normalise, image_size: int, *, as_it_is: bool = False, whole: bool = False
    ) -> None:
        super().__init__()
        self.model, self.normalise = model.eval(), normalise
        example = torch.linspace(0, 1, 3 * image_size**2).view(1, 3, image_size, image_size)
        kind = f"{type(model).__module__}.{type(model).__name__}"
        self.is_transformer = kind == "timm.models.vision_transformer.VisionTransformer"
        if self.is_transformer:
            first, *rest = transformer_stages(model, with_mean_patch=not as_it_is)
        elif kind == "timm.models.eva.Eva":
            first, *rest = rotary_stages(model, example)
        else:
            first, *rest = [model] if whole else chained_stages(model, example)
        # A plain list: the stages share the model's weights, which are saved once, under the model's own keys.
        self.stages: list[nn.Module] = [nn.Sequential(normalise, first), *rest]
        with torch.no_grad():
            self.width: int = nn.Sequential(*self.stages)(example).shape[1]


def default_image_size(name: str) -> int:
    return SMALL_NETWORKS[name].image_size if name in SMALL_NETWORKS else DEFAULT_IMAGE_SIZE


def check_backbone(name: str) -> None:
    """Refuse a name that no library knows. This also keeps a run folder from naming a file or a Hub repository."""
    if name in SMALL_NETWORKS:
        return
    if name.startswith(TORCHVISION):
        from torchvision import models

        known = [TORCHVISION + model for model in models.list_models(models)]
    else:
        import timm

        known = timm.list_models() + timm.list_pretrained()
    if name not in known:
        close = difflib.get_close_matches(name, [*known, *SMALL_NETWORKS])
        hint = f"Did you mean {' or '.join(close)}?" if close else "Give a timm name, torchvision:NAME or small-cnn."
        raise InputError(f"Unknown backbone '{name}'. {hint}")


def create_backbone(name: str, image_size: int, *, pretrained: bool, weights: Path | None = None) -> Backbone:
    """Build a backbone. Pretrained weights come from `weights`, or else are downloaded on first use."""
    check_backbone(name)
    if weights is not None and not weights.is_file():
        raise InputError(f"No such file: {weights} (given as the backbone's weights).")
    try:
        if name in SMALL_NETWORKS:
            if weights is not None:
                raise InputError(f"{name} is trained from scratch, so it takes no backbone weights.")
            model, normalise = SMALL_NETWORKS[name].build(image_size), Normalise((0.0,), (1.0,))
        else:
            model, normalise = _library_model(name, image_size, pretrained, weights)
        return Backbone(model, normalise, image_size)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} does not work on images of {image_size} pixels: {error}") from error


def _library_model(name: str, image_size: int, pretrained: bool, weights: Path | None) -> tuple[nn.Module, Normalise]:
    build = _torchvision_backbone if name.startswith(TORCHVISION) else _timm_backbone
    try:
        return build(name, image_size, pretrained, weights)
    except InputError:
        raise
    except Exception as error:  # the Hub client, urllib, safetensors and torch each raise their own types
        cause = first_paragraph(error)
        if weights is not None:
            raise InputError(f"{weights} does not hold weights for {name}: {cause}") from error
        if not pretrained:
            raise
        raise RunError(
            f"Could not get the pretrained weights of {name}: {cause}\n"
            "Check the connection and run the command again. With no network, download the weights elsewhere "
            "and pass --backbone-weights FILE, or train from scratch with --backbone small-cnn."
        ) from error


def first_paragraph(error: Exception) -> str:
    return str(error).strip().split("\n\n")[0][:600] or type(error).__name__


def timm_model(name: str, image_size: int, classes: int, *, pretrained: bool = False) -> nn.Module:
    import timm

    config = timm.models.get_pretrained_cfg(name)
    options: dict[str, Any] = {"img_size": image_size} if config and config.fixed_input_size else {}
    return timm.create_model(name, pretrained=pretrained, num_classes=classes, **options)


def _timm_backbone(name: str, image_size: int, pretrained: bool, weights: Path | None) -> tuple[nn.Module, Normalise]:
    import timm

    config = timm.models.get_pretrained_cfg(name)
    if pretrained and weights is None and not (config and config.has_weights):
        raise InputError(f"timm has no pretrained weights for {name}. Pass --backbone-weights FILE.")
    model = timm_model(name, image_size, 0, pretrained=pretrained and weights is None)
    if weights is not None:
        # timm's own loader lets keys go missing once the classifier is dropped. Its filter renames a publisher's
        # keys and resizes position embeddings.
        convert = getattr(inspect.getmodule(model), "checkpoint_filter_fn", lambda state, model: state)
        load_whole(model, convert(unwrapped(read_state(weights), model), model), _dropped(model))
    return model, Normalise(*((config.mean, config.std) if config else IMAGENET))


def _torchvision_backbone(
    name: str, image_size: int, pretrained: bool, weights: Path | None
) -> tuple[nn.Module, Normalise]:
    from torchvision import models

    # With pretrained weights an Inception would rescale its input once more, which no saved weight records.
    options = {"transform_input": False, "init_weights": False} if name in INCEPTIONS else {}
    published = "DEFAULT" if pretrained and not weights else None
    model = models.get_model(name.removeprefix(TORCHVISION), weights=published, **options)
    auxiliary = INCEPTIONS.get(name, ())
    if auxiliary:  # these extra classifiers need large images, and make training return a tuple
        model.aux_logits = False
        for path in auxiliary:
            setattr(model, path, None)
    linear = [path for path, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise InputError(f"{name} does not end in a linear classifier, so it cannot serve as a backbone.")
    model.set_submodule(linear[-1], nn.Identity())
    if weights is not None:
        load_whole(model, unwrapped(read_state(weights), model), _dropped(model) + auxiliary)
    return model, Normalise((0.5,) * 3, (0.5,) * 3) if auxiliary else Normalise(*IMAGENET)


def _dropped(model: nn.Module) -> tuple[str, ...]:
    """Where the classifier was, whose weights a file may still hold."""
    return tuple(f"{path}." for path, layer in model.named_modules() if isinstance(layer, nn.Identity))
