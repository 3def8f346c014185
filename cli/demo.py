"""`uda demo`."""

from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options


def demo(
    out: Annotated[Path, typer.Option(help="Where to put the images, the run and the predictions.")] = Path("uda-demo"),
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Run the whole pipeline on digits, with no download.

    Digits drawn from fonts are adapted to handwritten ones, then scored, exported and predicted.

    \b
    Example:
      uda demo --out demo/
    """
    from uda.adapt import demo
    from uda.cli.terminal import Terminal, print_json

    terminal = Terminal()
    result = demo(out, device=device, reporter=terminal)
    if json:
        print_json(result)
    terminal.note(
        f"Without labels: verdict '{result.verdict}', LSD {result.lsd:.3f}, "
        f"estimated accuracy {result.estimated_accuracy}."
    )
    terminal.table(
        ["On handwritten digits", "True accuracy"],
        [
            ("Before: trained on fonts", f"{result.accuracy_before:.1%}"),
            ("After: adapted", f"{result.accuracy_after:.1%}"),
        ],
    )
    terminal.note(f"The images, the run, the ONNX file and predictions.csv are in {out}.")
    terminal.note("Now try your own images, with a folder for each class in synthetic/ and no labels in real/:")
    for line in ("adapt --source synthetic/ --target real/", "score", "export", "predict --out predictions.csv"):
        terminal.note(f"  uda {line}", "bold")
