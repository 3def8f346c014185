"""`uda sample`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options

PICK_HELP = "Informative images teach most. Only random ones can measure accuracy."


class Pick(StrEnum):
    random = "random"
    informative = "informative"


def sample(
    context: typer.Context,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[INPUT]...", help="The images to draw from.  [default: the run's target]"),
    ] = None,
    model: options.Model = None,
    pick: Annotated[Pick, typer.Option(help=PICK_HELP)] = Pick.random,
    out: Annotated[Path, typer.Option(help="The CSV file to write. It must not exist.")] = Path("sample.csv"),
    count: Annotated[int, typer.Option(help="How many images.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed draws the same images.")] = 0,
    image_column: options.ImageColumn = None,
    dataset_config: options.DatasetConfig = None,
    revision: options.Revision = None,
    image_root: options.ImageRoot = None,
    json: options.Json = False,
) -> None:
    """Pick images for you to label in a spreadsheet or a tool of your own.

    Fill in the file's label column. With random images, `uda evaluate` then tells whether adapting helped. With
    informative ones, `uda adapt --labels` teaches the model. `uda label` does that in your browser.

    \b
    Examples:
      uda sample
      uda sample --pick informative --count 10 --out first.csv
      uda sample this-week/ --count 200 --out this-week.csv
    """
    from uda.adapt import sample
    from uda.cli.terminal import Terminal, print_json

    terminal, reading = Terminal(), options.reading(context)
    result = sample(
        inputs or None, model, out, count=count, pick=pick.value, seed=seed, options=reading, reporter=terminal
    )
    if json:
        print_json(result)
    if pick is Pick.random:
        drawn = "all the readable images, shuffled" if result.count < count else "drawn at random"
    else:
        drawn = "all that are left" if result.count < count else "those that teach most first"
    terminal.note(f"Wrote {result.path}: {result.count:,} to label, {drawn}.", "bold")
    if result.images_folder:
        terminal.note(f"Images with no file of their own were written to {result.images_folder}.")
    if result.classes_file:
        terminal.note(f"The {len(result.classes):,} classes are listed in {result.classes_file}.")
    elif result.classes:
        terminal.note(f"The classes: {', '.join(result.classes)}")
    terminal.note("Fill in the label column from the top. Rows left empty are ignored. Then run:")
    terminal.note(f"  {result.command}", "bold")
    terminal.finish(result.skipped, "None of them is in the sample.")
