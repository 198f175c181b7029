"""A pool of processes for many trainings: imports are paid once for each, and a crash costs one training."""

import gc
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from stforecast.children import Child, when_parent_leaves
from stforecast.errors import ForecastError, InputError
from stforecast.workflows.job import Job

Failure = InputError | ForecastError


def run_jobs(
    jobs: Mapping[str, Job], logs: Path, slots: Sequence[Mapping[str, str]]
) -> Generator[tuple[str, Failure | None], None, None]:
    """Yield each job's name as it ends, with its failure if any. Each slot is the environment of one process."""
    waiting, workers = deque(jobs), [Child(work, slot) for slot in slots]
    working: dict[Any, tuple[Child, str]] = {}

    def assign(worker: Child) -> None:
        if not waiting:
            return worker.stop()
        working[worker.connection] = worker, (name := waiting.popleft())
        worker.send((jobs[name], logs / f"{name}.log"))
        return None

    try:
        for worker in workers:
            assign(worker)
        while working:
            worker, name = working.pop(wait(list(working))[0])
            try:
                failure = worker.receive()
            except ForecastError as error:
                failure = ForecastError(f"{error}{' Try --jobs 1.' * (worker.wait() == -signal.SIGKILL)}")
            if isinstance(failure, ForecastError) and waiting:  # it may have left the GPU or the memory in a bad state
                worker.wait()
                workers.append(worker := Child(work, worker.environment))
            assign(worker)
            yield name, failure
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.wait()


def work(connection: Connection) -> None:
    """The program of each process. It saves a checkpoint and ends when we stop it, and also if we are killed."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))
    while True:
        connection.send(_train(*connection.recv()))
        gc.collect()  # a finished trainer is in cycles, and holds a copy of the data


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
