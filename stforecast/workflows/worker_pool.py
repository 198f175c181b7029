"""A pool of processes for many trainings: imports are paid once for each, and a crash costs one training."""

import gc
import os
import signal
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

import cloudpickle

from stforecast.errors import ForecastError, InputError
from stforecast.training.distributed.children import start_child, when_parent_leaves
from stforecast.workflows.job import Job

_GRACE_SECONDS = 30
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # looking for cycles while torch loads would take over a second

Failure = InputError | ForecastError


class _Worker:
    """One process. It saves a checkpoint and ends when our end of its input closes, even if we are killed."""

    def __init__(self, slot: Mapping[str, str]) -> None:
        self.slot, (self.connection, theirs) = slot, Pipe()
        with theirs:
            program = f"from {__name__} import work; work({theirs.fileno()})"
            self.process = start_child(["-c", program], slot, [theirs.fileno()])

    def stop(self) -> None:
        self.connection.close()
        if self.process.stdin:
            self.process.stdin.close()

    def ending(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_SECONDS)
        self.process.kill()
        status = self.process.wait()
        if status == -signal.SIGKILL:
            return "Its process was killed, as happens when memory runs out. Try --jobs 1."
        return f"Its process ended with status {status}."


def run_jobs(
    jobs: Mapping[str, Job], logs: Path, slots: Sequence[Mapping[str, str]]
) -> Generator[tuple[str, Failure | None], None, None]:
    """Yield each job's name as it ends, with its failure if any. Each slot is the environment of one process."""
    waiting, workers = deque(jobs), [_Worker(slot) for slot in slots]
    working: dict[Any, tuple[_Worker, str]] = {}

    def assign(worker: _Worker) -> None:
        if not waiting:
            return worker.stop()
        working[worker.connection] = worker, (name := waiting.popleft())
        with suppress(OSError):  # its end shows when we read from it. cloudpickle carries a script's classes too
            worker.connection.send_bytes(cloudpickle.dumps((jobs[name], logs / f"{name}.log")))
        return None

    try:
        for worker in workers:
            assign(worker)
        while working:
            worker, name = working.pop(wait(list(working))[0])
            try:
                failure = worker.connection.recv()
            except (EOFError, OSError):
                worker.stop()
                failure = ForecastError(worker.ending())
            if isinstance(failure, ForecastError) and waiting:  # it may have left the GPU or the memory in a bad state
                worker.stop()
                worker.ending()
                workers.append(worker := _Worker(worker.slot))
            assign(worker)
            yield name, failure
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.ending()


def work(descriptor: int) -> None:
    """The program of each process."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))
    connection = Connection(descriptor)
    with suppress(EOFError, OSError, SystemExit):
        while True:
            connection.send(_train(*connection.recv()))
            gc.collect()  # a finished trainer is in cycles, and holds a copy of the data
    os._exit(0)  # torch takes a second to unload


def _train(job: Job, log: Path) -> Failure | None:
    from stforecast.workflows.train import run_training

    try:
        log.parent.mkdir(exist_ok=True)
        with log.open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(file.fileno(), stream.fileno())
        run_training(job)
    except InputError as error:
        return InputError(str(error))
    except Exception as error:
        traceback.print_exc()
        cause = str(error) if isinstance(error, ForecastError) else f"{type(error).__name__}: {error}"
        return ForecastError(f"{cause} (see {log.parent.name}/{log.name})")
    return None
