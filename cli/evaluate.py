"""`uda evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uda.cli import options

if TYPE_CHECKING:
    from uda.cli.terminal import Terminal
    from uda.infer import Evaluation

_CLASSES, _MISTAKES = 12, 5


def evaluate(
    context: typer.Context,
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="Labelled images.")],
    model: options.Model = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write the result as a page.")] = None,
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
    device: options.Device = "auto",
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
    json: options.Json = False,
) -> None:
    """Measure accuracy on labelled images, and how much can be automated.

    An adapted run is also compared with its source-only model, image by image.

    \b
    Examples:
      uda evaluate sample.csv --report evaluation.html
      uda evaluate labelled/ --model model.onnx
    """
    from uda.adapt import evaluate
    from uda.cli.terminal import Terminal, print_json

    terminal = Terminal()
    chosen, reading = options.one_model(context), options.reading(context)
    result = evaluate(
        data, chosen, report=report, overwrite=overwrite, device=device, options=reading, reporter=terminal
    )
    if json:
        print_json(result)
    _show_tables(result, terminal)
    _show_figures(result, terminal)
    if report:
        terminal.note(f"Report: {report}")
    terminal.finish(result.skipped)


def _show_tables(result: "Evaluation", terminal: "Terminal") -> None:
    from uda.infer.metrics import wording

    weakest = result.weakest_classes()
    heading = "Class" if len(weakest) <= _CLASSES else f"Weakest {_CLASSES} of {len(weakest):,} classes"
    terminal.table([heading, *wording.CLASS_HEADERS], [wording.class_row(result, name) for name in weakest[:_CLASSES]])
    if mistakes := result.mistakes()[:_MISTAKES]:
        terminal.note("The commonest mistakes:")
        terminal.table(["Label", "Predicted", "Images"], [(m.label, m.predicted, f"{m.count:,}") for m in mistakes])
    terminal.note("How much `uda predict` can label by itself, going by these images:")
    terminal.table(wording.COVERAGE_HEADERS, wording.coverage_rows(result))


def _show_figures(result: "Evaluation", terminal: "Terminal") -> None:
    from uda.infer.metrics import wording

    h_score = "" if result.h_score is None else f"; H-score {result.h_score:.1%}"
    terminal.note(
        f"Accuracy {result.accuracy:.1%} on {result.count:,} images (95% interval {result.accuracy_low:.1%} to "
        f"{result.accuracy_high:.1%}); mean class accuracy {result.mean_class_accuracy:.1%}{h_score}",
        "bold",
    )
    for caveat in wording.caveats(result):
        terminal.note(caveat)
    terminal.note(f"Mean confidence {result.mean_confidence:.1%}; calibration error {result.calibration_error:.3f}")
    if paired := result.comparison:
        if rounding := paired.rounding(result.accuracy):
            terminal.note(rounding)
        difference, low, high = (100 * x for x in (paired.difference, paired.difference_low, paired.difference_high))
        terminal.note(
            f"Before adapting {paired.source_only_accuracy:.1%}; difference {difference:+.1f} points "
            f"(95% interval {low:+.1f} to {high:+.1f}; McNemar {paired.p_text})"
        )
        colour = "red" if paired.harmful else "green" if paired.significant else "yellow"
        terminal.note(paired.conclusion, f"bold {colour}")
    elif result.no_comparison:
        terminal.note(result.no_comparison)
