"""`uda label`."""

from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options
from uda.cli.sample import PICK_HELP, Pick


def label(
    model: Annotated[Path | None, typer.Option(metavar="RUN", help="The run to teach.  [default: the latest]")] = None,
    pick: Annotated[Pick, typer.Option(help=PICK_HELP)] = Pick.informative,
    count: Annotated[int, typer.Option(help="How many labels to ask for. The page offers more.")] = 20,
    out: Annotated[Path, typer.Option(help="The CSV file that answers are added to.")] = Path("labels.csv"),
    new_class: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Offer a class that the model lacks. May repeat.")
    ] = None,
    port: Annotated[int, typer.Option(help="The page's port.  [default: a free one]", show_default=False)] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
    json: options.Json = False,
) -> None:
    """Label a few images in your browser, and teach the model with them.

    Twenty take about two minutes. The page is served on this machine only.

    \b
    Examples:
      uda label
      uda label --model runs/bricks --count 50
      uda label --port 8000 --no-browser     # then: ssh -L 8000:127.0.0.1:8000 THIS-MACHINE
    """
    from uda.adapt import label
    from uda.cli.results import show_result
    from uda.cli.terminal import Terminal

    terminal = Terminal()
    result = label(
        model,
        out,
        count=count,
        pick=pick.value,
        new_classes=new_class or (),
        port=port,
        browser=not no_browser,
        reporter=terminal,
    )
    changed = sum(move.count for move in result.moves)
    terminal.note(f"The labels changed the class of {changed:,} of {result.compared:,} target images.", "bold")
    for move in result.moves[:6]:
        terminal.note(f"  {move.count:,} from {move.before} to {move.after}")
    show_result(result, terminal, json)
