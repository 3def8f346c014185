"""Running a function over a stream on several threads. Pillow and file reads release the GIL."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 8  # items a task: handing over a task costs as much as decoding a small PNG
_CHUNKS_AHEAD = 16  # enough to decode the next batch while the caller runs a network on this one


def cpu_count() -> int:
    """The cores this process may use: the least of its affinity, its container's quota and OMP_NUM_THREADS.

    `torchrun` sets that to 1 unasked, which would starve a GPU of images. Its processes share the cores out instead.
    """
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    threads = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    with suppress(ValueError):
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        limits.append(max(1, min(limits) // processes) if threads == "1" and processes > 1 else int(threads))
    return min(limit for limit in limits if limit > 0)


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Generator[Result, None, None]:
    """`map` on threads, at most `max(128, 16 * workers)` items ahead of the caller.

    An error from `function` is raised in its item's place. Closing the generator waits only for the items in hand.
    """
    workers = workers or cpu_count()
    stopped = threading.Event()

    def run(chunk: list[Item]) -> tuple[list[Result], Exception | None]:
        results = []
        try:
            for item in chunk:
                if stopped.is_set():
                    break
                results.append(function(item))
        except Exception as error:
            return results, error
        return results, None

    chunks = _chunks(iter(items), workers)
    ahead = max(_CHUNKS_AHEAD, 2 * workers)
    pending: deque[Future[tuple[list[Result], Exception | None]]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="uda-images")
    try:
        while True:
            pending.extend(pool.submit(run, chunk) for chunk in islice(chunks, ahead - len(pending)))
            if not pending:
                return
            results, failure = pending.popleft().result()
            yield from results
            if failure:
                raise failure
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


def _chunks(items: Iterator[Item], workers: int) -> Iterator[list[Item]]:
    """Small chunks first, so that a handful of large images still spreads over every thread."""
    for index in count():
        chunk = list(islice(items, min(_CHUNK, 1 + index // workers)))
        if not chunk:
            return
        yield chunk
