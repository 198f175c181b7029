"""Processes that answer requests side by side. Threads would not: most of a request's time is Python's."""

import gc
from collections.abc import Mapping
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import torch

from stforecast.children import Child, end_only_with_parent
from stforecast.errors import ForecastError, InputError
from stforecast.serving.answers import Answerer

_OBJECTS_BETWEEN_COLLECTIONS = 2000


class WorkerLost(Exception):
    """A worker ended during a request."""


class Workers:
    """Each has a copy of the model and a share of the cores. They end with the server."""

    def __init__(self, answerer: Answerer, count: int) -> None:
        self._answerer, self._idle = answerer, SimpleQueue[Child]()
        self._environment = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1))}
        for worker in [Child(work, self._environment) for _ in range(count)]:  # which load torch side by side
            self._idle.put(self._prepared(worker))

    def answer(self, body: bytes, query: Mapping[str, Any]) -> bytes:
        """As `Answerer.answer`, for as many threads at a time as there are workers."""
        worker = self._idle.get()
        try:
            if worker.process.poll() is not None:
                worker.wait()
                worker = self._prepared(Child(work, self._environment))
            worker.send((body, query))
            answer = worker.receive()
        except ForecastError as error:
            raise WorkerLost(f"The worker for this request was lost. {error} Try again.") from None
        finally:
            self._idle.put(worker)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _prepared(self, worker: Child) -> Child:
        worker.send(self._answerer)
        worker.receive()
        return worker


def work(connection: Connection) -> None:
    """The program of each worker."""
    end_only_with_parent()
    answerer = connection.recv()
    collect_garbage_soon()
    connection.send(None)
    while True:
        request = connection.recv()
        try:
            connection.send(answerer.answer(*request))
        except (InputError, ForecastError) as error:
            connection.send(InputError(str(error)))


def collect_garbage_soon() -> None:
    """What is loaded stays for good. What a request leaves behind, such as a refusal's traceback, must go soon."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
