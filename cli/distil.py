"""`uda distil`."""

from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options


def distil(
    context: typer.Context,
    model: Annotated[Path | None, typer.Option(help="The teacher: a run folder.  [default: the latest run]")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="IMAGES", help="Unlabelled images to learn. May repeat.  [default: the run's target]"),
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A timm name, torchvision:NAME or small-cnn.  [default: several are tried]"),
    ] = None,
    max_loss: Annotated[float, typer.Option(help="The most accuracy to give up. 0.02 is two points.")] = 0.02,
    out: options.RunOut = None,
    image_size: options.ImageSize = None,
    backbone_weights: options.BackboneWeights = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    image_column: options.ImageColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
    json: options.Json = False,
) -> None:
    """Teach a much faster network what a run knows of its target.

    If no student is within --max-loss, nothing is written and the exit code is 1.

    \b
    Examples:
      uda distil
      uda distil --model runs/large --target more-photos/ --max-loss 0.01 --out runs/small
    """
    from uda.adapt import distil
    from uda.cli.results import show_saved
    from uda.cli.terminal import Terminal, print_json

    terminal = Terminal()
    result = distil(
        model,
        target or None,
        backbone=backbone,
        max_loss=max_loss,
        out=out,
        image_size=image_size,
        backbone_weights=backbone_weights,
        device=device,
        overwrite=overwrite,
        options=options.reading(context),
        reporter=terminal,
    )
    if json:
        print_json(result)
    terminal.note(f"Student: {result.choice} {result.reason}", "bold")
    terminal.note(f"Estimated accuracy: {result.estimated_accuracy}")
    if result.speedup <= 1:
        terminal.note("It is no faster than its teacher.", "yellow")
    show_saved(result, terminal, f"uda predict, or deploy {result.exported}")
