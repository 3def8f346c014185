"""The summary that ends a command which makes a run."""

from uda.adapt.api.adapt import Result
from uda.adapt.hardware.launcher import is_main_process
from uda.cli.terminal import Terminal, print_json
from uda.infer.runs.folder import REPORT

_STYLES = {"improved": "bold green", "unchanged": "bold", "unclear": "bold yellow"}


def show_result(result: Result, terminal: Terminal, json: bool) -> None:
    if not is_main_process():
        return
    if json:
        print_json(result)
    rows = [(f"{result.shipped} (shipped)", result.lsd, result.estimated_accuracy)]
    if result.shipped != "source-only":
        rows.insert(0, ("before adapting", result.source_only_lsd, result.source_only_estimated_accuracy))
    if figures := [(name, f"{lsd:.3f}", str(estimate)) for name, lsd, estimate in rows if estimate]:
        terminal.table(["Model", "LSD", "Estimated accuracy"], figures)
    if result.verdict:
        terminal.note(f"{result.verdict.capitalize()}. {result.reason or ''}", _STYLES[result.verdict])
    if result.collapsed:
        terminal.note(
            "The model has collapsed: it puts the target into very few classes. Do not use it, unless that is right.",
            "bold red",
        )
    if result.labels:
        terminal.note(f"{result.labels:,} labels were used. The estimate is for the other target images.")
    for line in result.advice:
        terminal.note(line, "yellow")
    show_saved(result, terminal, "uda score, uda export, uda predict")


def show_saved(result: Result, terminal: Terminal, next_steps: str) -> None:
    if (result.run / REPORT).is_file():
        terminal.note(f"Report: {result.run / REPORT} (it holds thumbnails of your images)")
    terminal.note(f"Saved {result.run} after {result.seconds:.0f} s. Next: {next_steps}")
    terminal.exit_if_unread(result.skipped, f"See {result.run / 'skipped.json'}.")
