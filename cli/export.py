"""`uda export`."""

from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options


def export(
    context: typer.Context,
    model: Annotated[Path | None, typer.Option(help="A run folder.  [default: the latest run]")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The file to write.  [default: in the run, for predict to use]")
    ] = None,
    precision: Annotated[
        str,
        typer.Option(
            metavar="fp32|fp16|int8", help="int8 is for CPUs and fp16 for GPUs. Both are checked against fp32."
        ),
    ] = "fp32",
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="IMAGES", help="Images to calibrate and check on. May repeat.  [default: the run's target]"
        ),
    ] = None,
    source_only: Annotated[
        bool, typer.Option("--source-only", help="Export the model from before adapting. A plain export goes back.")
    ] = False,
    overwrite: options.Replace = False,
    backbone: options.OwnBackbone = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    image_size: options.ImageSize = None,
    resize: options.ResizeRule = None,
    crop_fraction: options.CropFraction = None,
    interpolation: options.Interpolation = None,
    mean: options.Mean = None,
    std: options.Std = None,
    image_column: options.ImageColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
    json: options.Json = False,
) -> None:
    """Write a run's model as one self-contained ONNX file.

    \b
    Examples:
      uda export --precision int8
      uda export --source-only
      uda export --model runs/daln --out model.onnx
    """
    from uda.adapt import export
    from uda.cli.terminal import Terminal, print_json

    terminal = Terminal()
    result = export(
        options.one_model(context),
        out,
        precision=precision,
        target=target or None,
        source_only=source_only,
        overwrite=overwrite,
        options=options.reading(context),
        reporter=terminal,
    )
    if json:
        print_json(result)
    which = "the source-only model to " * result.source_only
    terminal.note(f"Exported {which}{result.path} ({result.precision}, {result.size / 1e6:.1f} MB).")
    if result.largest_difference is not None:
        images = f"{result.checked_images} images" if result.checked_images else "test patterns"
        terminal.note(f"On {images}, fp32 is within {result.largest_difference:.1g} of torch.")
    if fidelity := result.fidelity:
        kept = f", with {fidelity.float_share:.0%} of the layers kept in fp32" if fidelity.float_share else ""
        terminal.note(f"In {result.precision}{kept}, {fidelity}.")
