"""Long steps before and after the training: their progress, and their share of the cores."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

log = logging.getLogger(__name__)

Task = TypeVar("Task")
Result = TypeVar("Result")

_SECONDS_BETWEEN_LINES = 10
_MOST_THREADS = 4  # each holds a block of readings several times over


def with_progress(title: str, results: Iterable[Result], total: int) -> Iterator[Result]:
    """The results, with a line now and then on how much of the `total` is done. A quick step says nothing."""
    started = told = time.monotonic()
    for done, result in enumerate(results, 1):
        yield result
        if (now := time.monotonic()) - told > max(_SECONDS_BETWEEN_LINES, (now - started) / 10) and done < total:
            log.info("%s: %d %%, about %d s to go.", title, 100 * done // total, (now - started) * (total / done - 1))
            told = now


def in_threads(
    title: str, work: Callable[[Task], Result], tasks: Sequence[Task], most: int = _MOST_THREADS
) -> Iterator[Result]:
    """The result of each task, in their order. Only a few are made ahead, so that they do not fill the memory."""
    threads = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, most)

    def results() -> Iterator[Result]:
        with ThreadPoolExecutor(threads) as pool:
            waiting: deque[Future[Result]] = deque()
            for task in tasks:
                waiting.append(pool.submit(work, task))
                if len(waiting) > threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    return with_progress(title, results(), len(tasks))
