"""Make torch's threads sleep instead of spin, for as long as other programs want the same cores.

Between operations, GNU OpenMP's threads spin for milliseconds. That is fastest on free cores, but on shared ones every
operation then waits out a time slice. The spin is set when torch loads, with one exception that OpenMP documents under
GOMP_SPINCOUNT: it is cut short while there are more OpenMP threads than cores. So we keep some idle ones. The threads
that work stay the same, and so does every result.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_TASKS = Path("/proc/self/task")
_POLL_SECONDS, _POLL_SECONDS_A_THREAD = 0.1, 0.003  # a poll reads a file for each thread
_CONTENDED_SHARE = 0.15  # of the time, that a thread was ready but had no core
_CALM_POLLS = 3
_MOST_POLLS_ASLEEP = 50  # in case it is only waking up that takes so long


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Watch for contention during the block. Only Linux tells of it."""
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=[ended], daemon=True)
    if torch.get_num_threads() > 1 and _TASKS.exists():
        watcher.start()
    try:
        yield
    finally:
        ended.set()


def _watch(ended: threading.Event) -> None:
    polls = _contention(ended)
    for is_contended in polls:
        if is_contended:
            with _idle_threads():
                last = 0
                for at, is_still in zip(range(1, _MOST_POLLS_ASLEEP), polls, strict=False):
                    last = at if is_still else last
                    if at - last >= _CALM_POLLS:
                        break


def _contention(ended: threading.Event) -> Iterator[bool]:
    """For each interval until `ended`, whether a thread had to wait for a core."""
    before = _seconds_waited()
    while not ended.wait(seconds := max(_POLL_SECONDS, _POLL_SECONDS_A_THREAD * len(before))):
        now = _seconds_waited()
        yield any(now[thread] - before[thread] > _CONTENDED_SHARE * seconds for thread in now.keys() & before.keys())
        before = now


def _seconds_waited() -> dict[str, float]:
    """Each thread's time in the kernel's run queue."""
    waited = {}
    for thread in _TASKS.iterdir():
        with suppress(OSError):  # it has ended
            waited[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return waited


@contextmanager
def _idle_threads() -> Iterator[None]:
    """An OpenMP thread for each core, asleep. They belong to a thread of their own, and end with it."""
    released = threading.Event()

    def hold() -> None:
        with suppress(AttributeError):  # torch has another OpenMP, or none
            openmp = ctypes.CDLL(torch._C.__file__)
            openmp.GOMP_parallel(openmp.omp_get_thread_num, None, (os.cpu_count() or 1) + 1, 0)
        released.wait()

    threading.Thread(target=hold, daemon=True).start()
    try:
        yield
    finally:
        released.set()
