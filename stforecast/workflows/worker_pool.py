"""Run many trainings on a few lasting processes: imports are paid once for each, and a crash costs one training."""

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
from typing import Any, NamedTuple

import cloudpickle

from stforecast.config.own_backbone import Backbone
from stforecast.config.settings import Settings
from stforecast.errors import ForecastError, InputError
from stforecast.training.distributed.children import start_child, when_parent_leaves

_GRACE_SECONDS = 30
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # looking for cycles while torch loads would take over a second

Failure = InputError | ForecastError


class Job(NamedTuple):
    settings: Settings
    folder: Path
    log: Path
    tables: Mapping[str, Any]
    backbone: Backbone | None = None


class _Worker:
    """One process. It saves a checkpoint and ends when our end of its input closes, even if we are killed."""

    def __init__(self, slot: Mapping[str, str]) -> None:
        self.slot, (self.line, theirs) = slot, Pipe()
        with theirs:
            program = f"from {__name__} import work; work({theirs.fileno()})"
            self.process = start_child(["-c", program], slot, [theirs.fileno()])

    def dismiss(self) -> None:
        self.line.close()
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
    jobs: Sequence[Job], slots: Sequence[Mapping[str, str]]
) -> Generator[tuple[Job, Failure | None], None, None]:
    """Yield each job as it ends, with its failure if any. Each slot is the environment of one process."""
    waiting, workers = deque(jobs), [_Worker(slot) for slot in slots]
    working: dict[Any, tuple[_Worker, Job]] = {}

    def assign(worker: _Worker) -> None:
        if not waiting:
            return worker.dismiss()
        working[worker.line] = worker, waiting.popleft()
        with suppress(OSError):  # that it has ended shows when we listen
            worker.line.send_bytes(cloudpickle.dumps(working[worker.line][1]))  # which carries a script's classes too
        return None

    try:
        for worker in workers:
            assign(worker)
        while working:
            worker, job = working.pop(wait(list(working))[0])
            try:
                failure = worker.line.recv()
            except (EOFError, OSError):
                worker.dismiss()
                failure = ForecastError(worker.ending())
            if isinstance(failure, ForecastError) and waiting:  # it may have left the GPU or the memory in a bad state
                worker.dismiss()
                worker.ending()
                workers.append(worker := _Worker(worker.slot))
            assign(worker)
            yield job, failure
    finally:
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.ending()


def work(descriptor: int) -> None:
    """The program of each process."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))
    line = Connection(descriptor)
    with suppress(EOFError, OSError, SystemExit):
        while True:
            line.send(_train(line.recv()))
            gc.collect()  # a finished trainer is in cycles, and holds a copy of the data
    os._exit(0)  # torch takes a second to unload


def _train(job: Job) -> Failure | None:
    from stforecast.workflows.train import run_training

    try:
        job.log.parent.mkdir(exist_ok=True)
        with job.log.open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
        run_training(job.settings, job.folder, job.tables, job.backbone, resume=True)
    except InputError as error:
        return InputError(str(error))
    except Exception as error:
        traceback.print_exc()
        cause = str(error) if isinstance(error, ForecastError) else f"{type(error).__name__}: {error}"
        return ForecastError(f"{cause} (see {job.log.parent.name}/{job.log.name})")
    return None
