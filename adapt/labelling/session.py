"""One sitting at the labelling page: what has been answered, and what is asked next. It knows nothing of HTTP."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from uda.adapt.labelling.pictures import LARGE, SMALL, picture
from uda.adapt.labelling.pool import Pool
from uda.adapt.labelling.sheet import Sheet, images_folder, own_file, write_image
from uda.errors import InputError, UnreadableImage
from uda.images import Sample, match_classes
from uda.infer.stream import content_digest
from uda.progress import Reporter
from uda.text import printable

MORE = 10


@dataclass(frozen=True)
class _Turn:
    """What undoing a step needs. A skip has no row."""

    image: bytes
    row: tuple[str, str] | None


class Session(Reporter):
    """Its methods may be called from any thread. As a reporter, it tells the page how the last step is going."""

    def __init__(
        self, pool: Pool, sheet: Sheet, examples: Mapping[str, Sample], count: int, terminal: Reporter, *, random: bool
    ) -> None:
        self.pool, self.examples, self._sheet, self._terminal, self._random = pool, examples, sheet, terminal, random
        self.answers = _earlier(sheet, pool.classes)
        self.finished, self.delivered = threading.Event(), threading.Event()
        self.outcome: dict[str, Any] | None = None
        self.picture = lru_cache(256)(self._picture)
        self._goal, self._doing = count, ""
        self._turns: list[_Turn] = []
        self._lock, self._worker = threading.RLock(), ThreadPoolExecutor(1)
        self._image = self._choose(dict(self.answers), [])
        self._next = self._choose_ahead()

    def state(self) -> dict[str, Any]:
        with self._lock:
            if self.finished.is_set():
                return {"stage": "done", **self.outcome} if self.outcome else {"stage": "busy", "doing": self._doing}
            state = {"answered": self._answered, "goal": self._goal, "undo": bool(self._turns)}
            if self._image and self._answered < self._goal:
                return {"stage": "asking", "image": self._image.hex(), **state}
            doubted = self.pool.doubted(self.answers)
            review = [
                {"image": turn.image.hex(), "label": printable(turn.row[1]), "doubted": turn.image in doubted}
                for turn in self._turns
                if turn.row
            ]
            return {"stage": "review", "answers": review, "more": bool(self._image), **state}

    def answer(self, image: bytes, label: str | None) -> None:
        """No label is a skip. An answer for any image but the one on show is stale, and is dropped."""
        with self._lock:
            if image != self._image or self.finished.is_set():
                return
            row = None
            if label is not None:
                offer, folder = self.pool.offers[image], images_folder(self._sheet.path)
                if (file := own_file(offer.original)) is None:
                    folder.mkdir(exist_ok=True)
                    file = write_image(folder, image.hex(), offer.image.read())
                self._sheet.add(*(row := (file, label)))
                self.answers[image] = label
            self._turns.append(_Turn(image, row))
            self._image = self._next.result() or self._choose(dict(self.answers), self._skipped)
            self._next = self._choose_ahead()

    def undo(self, image: bytes | None = None) -> None:
        """Ask again about this image, or else the last one."""
        with self._lock:
            turns = [turn for turn in self._turns if image in (None, turn.image)]
            if not turns or self.finished.is_set():
                return
            if (turn := turns[-1]).row:
                self._sheet.remove(*turn.row)
                del self.answers[turn.image]
            self._turns.remove(turn)
            self._image, self._goal = turn.image, max(self._goal, self._answered + 1)
            self._next = self._choose_ahead()

    def pause(self) -> None:
        """Stop asking, so that the answers can be looked over."""
        with self._lock:
            self._goal = self._answered or self._goal

    def more(self) -> None:
        with self._lock:
            self._goal = max(self._goal, self._answered + MORE)

    def finish(self) -> None:
        with self._lock:
            if not self._answered:
                raise InputError("Label one image or more first.")
            self.finished.set()

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def note(self, text: str) -> None:
        self._terminal.note(text)

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        self._doing = description
        with self._terminal.task(description, total) as advance:
            yield advance

    @property
    def _answered(self) -> int:
        """Answers about this target that the run has not learnt yet."""
        pool = self.pool
        return sum(image in pool.offers and pool.taught.get(image) != label for image, label in self.answers.items())

    @property
    def _skipped(self) -> list[bytes]:
        return [turn.image for turn in self._turns if not turn.row]

    def _choose_ahead(self) -> "Future[bytes | None]":
        """The next image is chosen and decoded while a person looks at this one, so it owes nothing to its answer."""
        return self._worker.submit(self._choose, dict(self.answers), [*self._skipped, self._image or b""])

    def _choose(self, answers: Mapping[bytes, str], asked: list[bytes]) -> bytes | None:
        while picked := self.pool.pick(1, answers, asked, random=self._random):
            with suppress(UnreadableImage):  # it has gone since the pool was read
                self.picture(picked[0], True)
                return picked[0]
            asked = [*asked, *picked]
        return None

    def _picture(self, image: bytes, large: bool) -> bytes:
        return picture(self.pool.offers[image].image, LARGE if large else SMALL, self.pool.metadata.resize)


def _earlier(sheet: Sheet, classes: list[str]) -> dict[bytes, str]:
    """A label that is no class is an error now, before anyone has spent time."""
    index, answers = match_classes((str(row.label) for row in sheet.earlier), classes), {}
    for row in sheet.earlier:
        with suppress(UnreadableImage):  # adapting will list it
            answers[content_digest(row.read())] = classes[index[str(row.label)]]
    return answers
