"""Progress and summaries on stderr, and JSON on stdout. Users' text is never read as markup."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from typing import Any

import typer
from rich import progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from uda.progress import Reporter
from uda.text import printable


class Terminal(Reporter):
    def __init__(self, *, bars: bool = True) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._show_bars = bars and self._console.is_terminal
        self._last_task = ""
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )

    def note(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=not self._console.is_terminal)

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        if not self._show_bars:
            if description != self._last_task:
                self.note(f"{description}...")
            self._last_task = description
            yield lambda done: None
            return
        task = self._bars.add_task(description, total=total)
        self._bars.start()
        try:
            yield lambda done: self._bars.advance(task, done)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[str]], *, names: int = 1) -> None:
        """The first columns are `names`, and the rest are figures."""
        columns = [Column(header, overflow="fold") for header in headers[:names]]
        columns += [Column(header, justify="right") for header in headers[names:]]
        table = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        self._console.print()
        self._console.print(table)
        self._console.print()

    def finish(self, skipped: Sequence[tuple[str, str]], fate: str = "They are left out of these figures.") -> None:
        """List the first images that could not be read, and exit with 3 if there are any."""
        for name, cause in skipped[:5]:
            self.note(f"Skipped {name}: {cause}", "yellow")
        self.exit_if_unread(len(skipped), fate)

    def exit_if_unread(self, count: int, where: str) -> None:
        if count:
            self.note(f"{count:,} {'image' if count == 1 else 'images'} could not be read. {where}", "yellow")
            raise typer.Exit(3)


def print_json(value: object) -> None:
    def plain(part: Any) -> object:
        return asdict(part) if is_dataclass(part) and not isinstance(part, type) else os.fspath(part)

    print(json.dumps(value, default=plain))
