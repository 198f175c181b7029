"""Start the other processes of a run on this machine, and see that none outlives it.

Lightning's own launcher would run the user's whole script again in each, and read the files again.
"""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from stforecast.children import start_child
from stforecast.errors import ForecastError

_GRACE_SECONDS = 20
_POLL_SECONDS = 0.02


class Workers:
    """The processes of ranks 1 and up. Their rendezvous is a file, which needs no port."""

    def __init__(self, size: int, device_kind: str) -> None:
        self._scratch = TemporaryDirectory(prefix="stforecast-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name)
        self.address = rendezvous_address(self._folder)
        program = ["-m", "stforecast.training.distributed.worker_program", self._scratch.name, device_kind, str(size)]
        self._processes = {rank: start_child([*program, str(rank)]) for rank in range(1, size)}

    def wait_until_ready(self) -> None:
        while not all(ready_file(self._folder, rank).exists() for rank in self._processes):
            if cause := self.failure(_POLL_SECONDS):
                raise ForecastError(cause)

    def failure(self, timeout: float) -> str | None:
        """How a process has ended badly, if one does within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            ended = [(status, rank) for rank, process in self._processes.items() if (status := process.poll())]
            if ended:
                status, rank = min(ended)  # one that was killed makes the others exit
                ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                return f"Process {rank} {ending}."
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)

    def wait(self) -> None:
        """Give the processes time to end by themselves."""
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()

    def close(self) -> None:
        self.kill()
        for process in self._processes.values():
            with process:  # which closes its pipe, and waits
                pass
        self._scratch.cleanup()


def rendezvous_address(folder: Path) -> str:
    return f"file://{folder / 'rendezvous'}"


def ready_file(folder: Path, rank: int) -> Path:
    return folder / f"ready-{rank}"
