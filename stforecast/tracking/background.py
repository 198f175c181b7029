"""A Run in a process of its own. MLflow takes over a second to load and to make a store, all of it under the GIL."""

import logging
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from stforecast.children import Child, end_only_with_parent
from stforecast.errors import ForecastError

log = logging.getLogger(__name__)


class BackgroundRun:
    """Stands in for a Run. Its methods return at once, and `id` and `is_complete` wait for all earlier calls."""

    def __init__(self, *details: Any) -> None:
        self._child = Child(record, {"OMP_NUM_THREADS": "1"})
        self._child.send(details)
        self._unanswered, self._is_lost = 1, False
        self._id: str | None = None
        self._is_complete = False

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *arguments, **options: self._call(method, arguments, options)

    @property
    def id(self) -> str | None:
        self._read_replies(wait=True)
        return self._id

    @property
    def is_complete(self) -> bool:
        self._read_replies(wait=True)
        return self._is_complete and not self._is_lost

    def end(self, status: str) -> None:
        try:
            self._call("end", (status,), {})
            self._read_replies(wait=True)
        finally:
            self._child.wait()

    def _call(self, *request: Any) -> None:
        self._read_replies(wait=False)  # or they would fill the pipe
        self._child.send(request)
        self._unanswered += 1

    def _read_replies(self, wait: bool) -> None:
        while self._unanswered and not self._is_lost and (wait or self._child.connection.poll()):
            try:
                self._id, self._is_complete, notices = self._child.receive()
            except ForecastError as error:
                self._is_lost, notices = True, [f"The run goes on without MLflow. {error}"]
            self._unanswered -= 1
            for notice in notices:
                log.warning("%s", notice)


def record(connection: Connection) -> None:
    """The program of the process. After each call it replies with the run's state and its new notices."""
    end_only_with_parent()
    details = connection.recv()
    from stforecast.tracking.recorder import Run

    notices: list[str] = []
    run = Run(*details, notices.append)  # type: ignore[call-arg]
    with suppress(Exception):  # while there is time. `log_model` tells of any fault
        import_module("stforecast.tracking.pyfunc")
    while True:
        connection.send((run.id, run.is_complete, notices))
        notices.clear()
        method, arguments, options = connection.recv()
        getattr(run, method)(*arguments, **options)
