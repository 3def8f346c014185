"""`uda export`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options


def export(
    context: typer.Context,
    model: Annotated[Path | None, typer.Option(help="A run folder.  [default: the latest run]")] = None,
    out: Annotated[Path | None, typer.Option(help="The file to write.  [default: model.onnx in the run]")] = None,
    precision: Annotated[str, typer.Option(metavar="fp32", help="The precision of the weights.")] = "fp32",
    backbone: options.OwnBackbone = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    image_size: options.ImageSize = None,
    resize: options.ResizeRule = None,
    crop_fraction: options.CropFraction = None,
    interpolation: options.Interpolation = None,
    mean: options.Mean = None,
    std: options.Std = None,
    json: options.Json = False,
) -> None:
    """Write a run's model as one self-contained ONNX file.

    \b
    Example:
      uda export --model runs/daln --out model.onnx
    """
    from ..adapt import export
    from .terminal import Terminal, print_json

    terminal = Terminal()
    result = export(options.one_model(context), out, precision=precision, reporter=terminal)
    if json:
        print_json(result)
    images = f"{result.checked_images} of the run's images" if result.checked_images else "test patterns"
    terminal.note(
        f"Wrote {result.path} ({result.size / 1e6:.1f} MB). "
        f"On {images} it is within {result.largest_difference:.1g} of torch."
    )
