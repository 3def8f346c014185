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
from uda.images import Sample
from uda.infer.stream import content_digest
from uda.progress import Reporter
from uda.text import listed, printable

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
        earlier = list(_earlier(sheet, pool))
        self.answers = {turn.image: name for turn, name in earlier}
        self.finished, self.delivered = threading.Event(), threading.Event()
        self.outcome: dict[str, Any] | None = None
        self.picture = lru_cache(256)(self._picture)
        self._goal, self._doing = count, ""
        # After a restart, answers that the run has not learnt can still be looked over and taken back.
        self._turns = [turn for turn, _ in earlier if self._is_new(turn.image)]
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
                {
                    "image": turn.image.hex(),
                    "label": printable(self.answers[turn.image]),
                    "doubted": turn.image in doubted,
                }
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
            image = turns[-1].image
            for turn in [turn for turn in turns if turn.image == image]:  # a sheet may hold it under two names
                if turn.row:
                    self._sheet.remove(*turn.row)
                self._turns.remove(turn)
            self.answers.pop(image, None)
            self._image, self._goal = image, max(self._goal, self._answered + 1)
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
        return sum(map(self._is_new, self.answers))

    def _is_new(self, image: bytes) -> bool:
        """Whether its answer is about this target, and the run has not learnt it yet."""
        return image in self.pool.offers and self.pool.taught.get(image) != self.answers[image]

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


def _earlier(sheet: Sheet, pool: Pool) -> Iterator[tuple[_Turn, str]]:
    """The sheet's answers, each with its class. What adapting would refuse is an error now, before anyone labels."""
    seen: dict[bytes, str] = {}
    for row in sheet.earlier:
        if (name := pool.class_named(label := str(row.label))) is None:
            raise InputError(
                f"{sheet.path} has the label {listed([label])}, but the model's classes are "
                f"{listed(pool.metadata.classes)}. Correct it, add it with --new-class, or choose another --out."
            )
        with suppress(UnreadableImage):  # adapting will list it
            if seen.setdefault(image := content_digest(row.read()), name) != name:
                both = listed([seen[image], name])
                raise InputError(f"The image {row.name} has two labels in {sheet.path}: {both}. Keep one.")
            yield _Turn(image, (row.name, label)), name
