"""`uda adapt`."""

from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options


def adapt(
    context: typer.Context,
    source: options.Source = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="IMAGES", help="Unlabelled images from the new domain. May repeat.")
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as srda-g, daln or mcc+nwd: see `uda methods`.  [default: auto]"),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Adapt this run's model. It needs no --source.")
    ] = None,
    class_mix: Annotated[
        str | None,
        typer.Option(metavar="even|NAME=SHARE,...", help="Roughly how common each class is in the target."),
    ] = None,
    labels: Annotated[
        list[str] | None, typer.Option(metavar="IMAGES", help="A few labelled target images. May repeat.")
    ] = None,
    new_class: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Add this class, which --labels uses. May repeat.")
    ] = None,
    unknown: Annotated[bool, typer.Option("--unknown", help="The target holds things of no source class.")] = False,
    out: options.RunOut = None,
    recipe: options.RecipeName = None,
    config: options.Config = None,
    backbone: options.Backbone = None,
    backbone_weights: options.BackboneWeights = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    resize: options.ResizeRule = None,
    crop_fraction: options.CropFraction = None,
    interpolation: options.Interpolation = None,
    mean: options.Mean = None,
    std: options.Std = None,
    tune: options.Tune = None,
    image_size: options.ImageSize = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    epsilon: options.Epsilon = None,
    seed: options.Seed = None,
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
    json: options.Json = False,
) -> None:
    """Train on labelled images and adapt to unlabelled ones.

    \b
    Examples:
      uda adapt --source synthetic/ --target real/
      uda adapt --source synthetic/ --target real/ --method daln --out runs/daln
      uda adapt --source synthetic/ --target real/ --class-mix ok=90,crack=8
      uda adapt --source synthetic/ --target real/ --labels labels.csv
      uda adapt --model runs/baseline --target real/
      uda adapt --backbone resnet18 --weights mine.pt --classes classes.txt --target real/
      uda adapt --resume
    """
    from uda.adapt import adapt
    from uda.cli.results import show_result
    from uda.cli.terminal import Terminal

    terminal = Terminal()
    start = options.one_model(context, shared=("backbone", "image_size"))
    result = adapt(
        source or None,
        target or None,
        method,
        model=start,
        class_mix=class_mix,
        labels=labels or None,
        new_classes=new_class or (),
        unknown=unknown,
        **options.training(context, terminal),
    )
    show_result(result, terminal, json)
