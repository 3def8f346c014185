"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

if TYPE_CHECKING:
    from uda.adapt.api.adapt import Options
    from uda.adapt.config.own_model import OwnWeights
    from uda.images import ReadOptions
    from uda.infer import Reporter

Source = Annotated[
    list[str] | None,
    typer.Option(metavar="IMAGES", help="Labelled images, such as a folder with a subfolder per class. May repeat."),
]
Model = Annotated[Path | None, typer.Option(help="A run folder or an exported .onnx file.  [default: the latest run]")]
RunOut = Annotated[Path | None, typer.Option("--out", help="The run folder.  [default: a new one under ./runs]")]
RecipeName = Annotated[str | None, typer.Option("--recipe", metavar="NAME", help="A named set of settings.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings. Flags override it.")]
Backbone = Annotated[
    str | None, typer.Option(metavar="NAME", help="A timm name, torchvision:NAME or small-cnn.  [default: auto]")
]
BackboneWeights = Annotated[Path | None, typer.Option(help="The backbone's pretrained weights, to avoid a download.")]
Tune = Annotated[
    str | None, typer.Option(metavar="auto|head|N|all", help="How much of the backbone trains.  [default: auto]")
]
ImageSize = Annotated[int | None, typer.Option(help="The side, in pixels, that images are resized to.")]
Steps = Annotated[int | None, typer.Option(help="Training steps in each stage.")]
BatchSize = Annotated[int | None, typer.Option(help="Images from each domain in a step.")]
Epsilon = Annotated[float | None, typer.Option(help="The length of the push in SRDA and LSD.  [default: 0.5]")]
Seed = Annotated[int | None, typer.Option(help="The same seed on the same CPU gives the same weights.  [default: 0]")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="Where to run.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from where an interrupted attempt stopped.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run that is already in --out.")]
Json = Annotated[bool, typer.Option("--json", help="Put the result on stdout as one JSON object.")]
ImageColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The images' column in a manifest or dataset.")]
LabelColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The labels' column in a manifest or dataset.")]
ImageRoot = Annotated[str | None, typer.Option(metavar="DIR", help="Where the images that a manifest lists are.")]
DatasetConfig = Annotated[str | None, typer.Option(metavar="NAME", help="The configuration of an hf: dataset.")]
Revision = Annotated[str | None, typer.Option(metavar="NAME", help="The revision of an hf: dataset.")]
Replace = Annotated[bool, typer.Option("--overwrite", help="Replace a file that is not uda's own, or was edited.")]

_OWN = "With --weights: "
OwnBackbone = Annotated[str | None, typer.Option(metavar="NAME", help=_OWN + "a timm name, or torchvision:NAME.")]
Weights = Annotated[Path | None, typer.Option(help="Your own trained classifier. Needs --backbone and --classes.")]
Classes = Annotated[Path | None, typer.Option(help=_OWN + "its classes in order, a line each, or as JSON.")]
ResizeRule = Annotated[str | None, typer.Option(metavar="stretch|crop", help=_OWN + "how images become square.")]
CropFraction = Annotated[float | None, typer.Option(help=_OWN + "the share of the side that a crop keeps.")]
Interpolation = Annotated[str | None, typer.Option(metavar="NAME", help=_OWN + "such as bilinear or bicubic.")]
Mean = Annotated[str | None, typer.Option(metavar="R,G,B", help=_OWN + "the normalisation's mean.")]
Std = Annotated[str | None, typer.Option(metavar="R,G,B", help=_OWN + "the normalisation's deviation.")]


def own_weights(context: typer.Context, *, shared: tuple[str, ...] = ()) -> "OwnWeights | None":
    """The classifier that --weights names, if any. The `shared` flags also have a meaning without it."""
    names = ("backbone", "weights", "classes", "image_size", "resize", "crop_fraction", "interpolation", "mean", "std")
    given = {name: context.params[name] for name in names if context.params[name] is not None}
    if given.keys() <= set(shared):
        return None
    from uda.adapt.config.own_model import OwnWeights
    from uda.errors import InputError

    if missing := [f"--{name}" for name in names[:3] if name not in given]:
        raise InputError(f"Your own model needs --backbone, --weights and --classes. Add {' and '.join(missing)}.")
    for name in given.keys() & {"mean", "std"}:
        try:
            given[name] = [float(part) for part in given[name].strip("()[]").replace(",", " ").split()]
        except ValueError:
            raise InputError(f"--{name} takes numbers, as in 0.5,0.5,0.5, not '{given[name]}'.") from None
    return OwnWeights(**given)


def one_model(context: typer.Context, *, shared: tuple[str, ...] = ()) -> "OwnWeights | Path | None":
    """What --model or --weights names."""
    own, model = own_weights(context, shared=shared), context.params["model"]
    if own and model:
        raise typer.BadParameter("give either --model or --weights, not both.")
    return own or (Path(model) if model else None)


def reading(context: typer.Context) -> "ReadOptions":
    from uda.images import ReadOptions

    names = ("image_column", "label_column", "dataset_config", "revision", "image_root")
    return ReadOptions(*(context.params.get(name) for name in names))


def training(context: typer.Context, reporter: "Reporter") -> "Options":
    """The flags that `adapt` and `train` pass on under their own names."""
    from uda.adapt.api.adapt import Options

    values = {name: value for name, value in context.params.items() if name in Options.__annotations__}
    if context.params.get("weights"):  # they describe that model
        del values["backbone"], values["image_size"]
    if (values["tune"] or "").isdecimal():
        values["tune"] = int(values["tune"])
    return cast(Options, values | {"options": reading(context), "reporter": reporter})
