"""Python processes that import what their parent does, and learn of its end even if it is killed."""

import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from stforecast.errors import ForecastError

_GRACE_SECONDS = 30
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # looking for cycles while torch loads would take over a second


class Child:
    """A process that runs `program`, a function of a module, with its end of a connection until we close ours."""

    def __init__(self, program: Callable[[Connection], None], environment: Mapping[str, str]) -> None:
        self.environment, (self.connection, theirs) = environment, Pipe()
        with theirs:
            code = f"from {__name__} import _run; _run({program.__module__!r}, {program.__name__!r}, {theirs.fileno()})"
            self.process = start_child(["-c", code], environment, [theirs.fileno()])

    def send(self, message: object) -> None:
        """Send anything, even a script's classes. If the process has ended, `receive` tells."""
        with suppress(OSError):
            self.connection.send_bytes(cloudpickle.dumps(message))

    def receive(self) -> Any:
        """The next reply, or else a ForecastError that says how the process ended."""
        with suppress(EOFError, OSError):
            return self.connection.recv()
        if (status := self.wait()) == -signal.SIGKILL:
            raise ForecastError("Its process was killed, as happens when memory runs out.")
        raise ForecastError(f"Its process ended with status {status}.")

    def stop(self) -> None:
        """Ask the process to end."""
        self.connection.close()
        if self.process.stdin:
            self.process.stdin.close()

    def wait(self) -> int:
        """End the process, by force if need be, and return its status."""
        self.stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_SECONDS)
        self.process.kill()
        return self.process.wait()


def start_child(
    arguments: Sequence[str], environment: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    paths = {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],  # or else a random.py beside the user's data would be imported
        stdin=subprocess.PIPE,
        env={**os.environ, **paths, **(environment or {})},
        pass_fds=pass_fds,
        start_new_session=True,  # so that Ctrl-C reaches it once, through the parent
    )


def when_parent_leaves(react: Callable[[], object]) -> None:
    """In a child: react, in another thread, once the parent has ended or has closed the child's input."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        react()

    threading.Thread(target=wait, daemon=True).start()


def end_only_with_parent() -> None:
    """In a child: outlast a SIGTERM to all of a job's processes, which the parent answers with our help."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    when_parent_leaves(lambda: os._exit(0))


def _run(module: str, name: str, descriptor: int) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with suppress(EOFError, OSError, SystemExit):
        getattr(import_module(module), name)(Connection(descriptor))
    os._exit(0)  # torch takes a second to unload
