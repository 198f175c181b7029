"""Long steps before and after the training: their progress, and their share of the cores."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from stforecast.data.buffers import keep_buffers

log = logging.getLogger(__name__)

Task = TypeVar("Task")
Result = TypeVar("Result")

_SECONDS_BETWEEN_LINES = 10
_MOST_THREADS = 4  # each holds a block of readings several times over
_limiting = Lock()


def with_progress(title: str, results: Iterable[Result], total: int) -> Iterator[Result]:
    """The results, with a line now and then on how much of the `total` is done. A quick step says nothing."""
    started = told = time.monotonic()
    for done, result in enumerate(results, 1):
        yield result
        if (now := time.monotonic()) - told > max(_SECONDS_BETWEEN_LINES, (now - started) / 10) and done < total:
            log.info("%s: %d %%, about %d s to go.", title, 100 * done // total, (now - started) * (total / done - 1))
            told = now


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's products on the calling thread, where other threads want the cores. One caller at a time sets it."""
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.release()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")


def in_threads(
    title: str, work: Callable[[Task], Result], tasks: Sequence[Task], most: int = _MOST_THREADS
) -> Iterator[Result]:
    """The result of each task, in their order. Only a few are made ahead, so that they do not fill the memory."""
    threads = min(cores(), most)

    def results() -> Iterator[Result]:
        with one_blas_thread(), ThreadPoolExecutor(threads, initializer=keep_buffers) as pool:
            waiting: deque[Future[Result]] = deque()
            for task in tasks:
                waiting.append(pool.submit(work, task))
                if len(waiting) > threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    return with_progress(title, results(), len(tasks))
