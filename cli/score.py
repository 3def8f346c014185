"""`uda score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uda.cli import options

if TYPE_CHECKING:
    from uda.infer import Score


def score(
    context: typer.Context,
    model: Annotated[
        list[Path] | None,
        typer.Option(help="A run folder or an .onnx file. Repeat it to compare several.  [default: the latest run]"),
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="IMAGES", help="Unlabelled images.  [default: the run's target]")
    ] = None,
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
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
    json: options.Json = False,
) -> None:
    """Score models without labels: LSD and estimated accuracy.

    \b
    Examples:
      uda score
      uda score --model runs/daln --model model.onnx --target this-week/
      uda score --backbone resnet18 --weights mine.pt --classes classes.txt --target real/
    """
    from uda.adapt import score
    from uda.cli.terminal import Terminal, print_json

    terminal = Terminal()
    own = options.own_weights(context)
    models = [*(model or ()), *([own] if own else [])]
    scores = score(models, target or None, device=device, options=options.reading(context), reporter=terminal)
    if json:
        print_json({"models": scores, "ranked": not any(one.tied_with for one in scores)})
    rows = []
    for one in scores:
        noises = (one.lsd, one.lsd_fast_gradient, one.lsd_virtual_adversarial)
        rows.append([one.model, *("-" if lsd is None else f"{lsd:.3f}" for lsd in noises), str(one.estimated_accuracy)])
    terminal.table(["Model", "LSD", "LSD-F", "LSD-V", "Estimated accuracy"], rows)
    if len(scores) > 1:
        terminal.note(_comparison(scores))
    for one in scores:
        if not one.related:
            terminal.note(f"To {one.model}, these images do not look like any of its classes.", "bold red")
        if one.collapsed:
            name, share = max(one.class_shares.items(), key=lambda entry: entry[1])
            terminal.note(
                f"{one.model} has collapsed: it uses too few classes, and calls {share:.0%} of the images '{name}'. "
                "Unless that is right, its LSD means nothing.",
                "bold red",
            )
    best = scores[0]
    terminal.note(f"The least smooth of {best.count:,} images under {best.model}, to check by eye:")
    terminal.table(["Image", "Predicted", "LSD"], [(i.file, i.label, f"{i.lsd:.3f}") for i in best.least_smooth[:5]])
    terminal.finish(best.skipped)


def _comparison(scores: list["Score"]) -> str:
    best = scores[0]
    if best.tied_with:
        return (
            f"Without labels, {best.model} cannot be told apart from {' or '.join(best.tied_with)}, so they are not "
            "ranked. To choose, label some images (uda label) and run uda evaluate with each."
        )
    rest = " The others cannot all be told apart." if any(one.tied_with for one in scores) else ""
    return f"{best.model} is very likely the most accurate.{rest}"
