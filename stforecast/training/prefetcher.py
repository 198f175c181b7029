"""The Prefetcher, which reads the next step's batch from disk while this step is trained."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Made = TypeVar("Made")


class Prefetcher(Generic[Made]):
    """It changes no batch, since each is made from its step and rows alone."""

    def __init__(self) -> None:
        self._next: tuple[tuple[int, slice], Future[Made]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Prefetcher, ()

    def get(self, make: Callable[[int, slice], Made], step: int, rows: slice) -> Made:
        ahead, self._next = self._next, None
        made = ahead[1].result() if ahead and ahead[0] == (step, rows) else make(step, rows)
        pool = ThreadPoolExecutor(1)
        self._next = (step + 1, rows), pool.submit(make, step + 1, rows)
        pool.shutdown(wait=False)  # its thread ends with the batch
        return made
