"""`uda runs`."""

from pathlib import Path
from typing import Annotated

import typer

from uda.cli import options


def runs(
    folder: Annotated[Path, typer.Argument(help="Where to look.")] = Path("runs"), json: options.Json = False
) -> None:
    """List the runs, oldest first, with their verdicts.

    \b
    Examples:
      uda runs
      uda runs experiments/ --json
    """
    from uda.adapt import list_runs
    from uda.adapt.config.settings import STUDENT
    from uda.cli.terminal import Terminal, print_json

    terminal, found = Terminal(), list_runs(folder)
    if json:
        print_json({"runs": found})
    if not found:
        terminal.note(f"There are no runs under {folder}. Start one with `uda adapt`, or try `uda demo`.")
        return
    rows = [
        [
            f"{one.run}{' *' * one.latest}",
            ", ".join(one.target) or "-",
            one.verdict or (STUDENT if one.shipped == STUDENT else "not adapted" if one.shipped else one.state),
            str(one.estimated_accuracy or "-"),
            one.exported.name if one.exported else "-",
        ]
        for one in found
    ]
    terminal.table(["Run", "Target", "Verdict", "Estimated accuracy", "Exported"], rows, names=5)
    for one in found:
        if one.error:
            terminal.note(one.error, "yellow")
    if any(one.latest for one in found):
        terminal.note("* The latest run, which commands use when given no --model.")
