"""`uda evaluate`."""

from typing import Annotated

import typer

from . import options


def evaluate(
    context: typer.Context,
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="Labelled images.")],
    model: options.Model = None,
    backbone: options.OwnBackbone = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    image_size: options.ImageSize = None,
    resize: options.ResizeRule = None,
    crop_fraction: options.CropFraction = None,
    interpolation: options.Interpolation = None,
    mean: options.Mean = None,
    std: options.Std = None,
    device: options.Device = "auto",
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    json: options.Json = False,
) -> None:
    """Measure accuracy on labelled images.

    \b
    Example:
      uda evaluate labelled/ --model model.onnx
    """
    from ..adapt import evaluate
    from .terminal import Terminal, print_json

    terminal = Terminal()
    chosen = options.one_model(context)
    result = evaluate(data, chosen, device=device, options=options.reading(context), reporter=terminal)
    if json:
        print_json(result)
    weakest = sorted(result.class_accuracy.items(), key=lambda entry: entry[1])[:5]
    terminal.table(["Weakest classes", "Accuracy"], [(name, f"{accuracy:.1%}") for name, accuracy in weakest])
    terminal.note(
        f"Accuracy {result.accuracy:.1%} on {result.count:,} images (95% interval {result.accuracy_low:.1%} to "
        f"{result.accuracy_high:.1%}); mean class accuracy {result.mean_class_accuracy:.1%}",
        "bold",
    )
    terminal.finish(result.skipped)
