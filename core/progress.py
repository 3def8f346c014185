"""How long jobs tell their caller what is going on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


class Reporter:
    """Says nothing. Subclass it to show progress."""

    def note(self, text: str) -> None:
        """One line for a person. It may hold file and class names, so show it as plain text."""

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """A stretch of work. The function that it gives is called with the number of units just done."""
        yield lambda done: None

    def track(self, items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
        with self.task(description, total) as advance:
            for item in items:
                yield item
                advance(1)


SILENT = Reporter()
