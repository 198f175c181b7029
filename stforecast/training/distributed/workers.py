"""Start the other processes of a run on this machine, and see that none outlives it.

Lightning's own launcher would run the user's whole script again in each, and read the files again.
"""

import logging
import os
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from stforecast.errors import ForecastError, Stopped
from stforecast.training.distributed.children import start_child

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20
_POLL_SECONDS = 0.02


class Workers:
    """The processes of ranks 1 and up. Their rendezvous is a file, which needs no port."""

    def __init__(self, size: int, device_kind: str) -> None:
        self._scratch = TemporaryDirectory(prefix="stforecast-", ignore_cleanup_errors=True)
        self._folder, self._ended = Path(self._scratch.name), threading.Event()
        self.address = rendezvous_address(self._folder)
        program = ["-m", "stforecast.training.distributed.worker_program", self._scratch.name, device_kind, str(size)]
        self._processes = {rank: start_child([*program, str(rank)]) for rank in range(1, size)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._ended.set()
        end_by_themselves = error is None or (isinstance(error, Stopped) and error.step is not None)
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS if end_by_themselves else 0)
            process.kill()
            process.communicate()
        self._scratch.cleanup()

    def wait_until_ready(self) -> None:
        while not all(ready_file(self._folder, rank).exists() for rank in self._processes):
            if cause := self.failure(_POLL_SECONDS):
                raise ForecastError(cause)
        threading.Thread(target=self._watch, daemon=True).start()

    def failure(self, timeout: float) -> str | None:
        """Why a process has failed, if one does within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            for rank, process in self._processes.items():
                if status := process.poll():
                    note = cause_file(self._folder, rank)
                    ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                    return f"Process {rank} {f'failed: {note.read_text()}' if note.exists() else f'{ending}.'}"
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)

    def _watch(self) -> None:
        """Exit if a worker has failed. NCCL, unlike gloo, would wait many minutes for it."""
        while not self._ended.wait(1):
            if (cause := self.failure(0)) and not self._ended.wait(3 * _GRACE_SECONDS):
                log.error("Error: %s", cause)
                os._exit(1)


def rendezvous_address(folder: Path) -> str:
    return f"file://{folder / 'rendezvous'}"


def ready_file(folder: Path, rank: int) -> Path:
    return folder / f"ready-{rank}"


def cause_file(folder: Path, rank: int) -> Path:
    return folder / f"cause-{rank}"
