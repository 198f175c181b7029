"""The process group: the processes that train one model together, which may be only one."""

import os
import pickle
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from typing import Any, Self

import cloudpickle
import torch
from torch import distributed

from stforecast.config.settings import TrainSettings
from stforecast.errors import ForecastError, InputError, Pruned, Stopped
from stforecast.training.contention import sharing_cores
from stforecast.training.distributed import failures
from stforecast.training.distributed.launchers import Ranks, launched
from stforecast.training.distributed.workers import Workers
from stforecast.training.hardware import choose_device, device_of, require_gpus
from stforecast.training.plan import batch_size_for

_LONGEST_JOIN, _SETTLING = 5, 0.2  # seconds
_LONGEST_START = timedelta(minutes=5)
_LONGEST_WAIT = timedelta(hours=1)  # the others wait while rank 0 reads, and NCCL would give up in ten minutes


class ProcessGroup:
    """One process's view of its group. Rank 0 alone reads the data, writes files and talks to MLflow."""

    def __init__(self, ranks: Ranks, device: torch.device, address: str = "") -> None:
        self.ranks, self.device, self._address = ranks, device, address
        self._workers: Workers | None = None
        self._store: distributed.Store | None = None
        self._cause: str | None = None
        self._ended, self._cleanup, self._threads = threading.Event(), ExitStack(), torch.get_num_threads()

    @classmethod
    def start(cls, settings: TrainSettings) -> Self:
        """The group that torchrun or srun started, or else a new one with `train.devices` − 1 workers."""
        launch, kind = launched(settings.devices), choose_device(settings)
        ranks, address = launch or (Ranks(size=settings.devices), "")
        ranks.require_rows(batch_size_for(settings, nodes=1))  # the largest that any data would get
        if kind == "cuda" and not launch:
            require_gpus(ranks.size)
        group = cls(ranks, device_of(kind, ranks.local_rank), address)
        if not launch and ranks.size > 1:
            group._workers = Workers(ranks.size, kind)
            group._address = group._workers.address
        return group

    def __enter__(self) -> Self:
        if self._is_launched:  # connect now, so that the others hear of it if rank 0 fails
            self.barrier()
        self._cleanup.enter_context(sharing_cores())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._cleanup:
            if _is_agreed(error):
                self.close()
            else:
                self._abort(f"Process {self.ranks.rank} failed: {str(error) or type(error).__name__}")

    @property
    def is_rank_zero(self) -> bool:
        return self.ranks.rank == 0

    @property
    def _is_launched(self) -> bool:
        """Whether torchrun or srun started the group. Our own workers' rendezvous is a file."""
        return not self._address.startswith("file:")

    def gather(self, own: Any) -> list[Any]:
        """Every process's `own` value, in the order of their ranks."""
        if self.ranks.size == 1:
            return [own]
        everyone = [None] * self.ranks.size
        with self.explaining_deaths():
            self._connect()
            distributed.all_gather_object(everyone, own)
        return everyone

    def broadcast(self, content: Any = None) -> Any:
        """Rank 0's `content`. cloudpickle also carries a backbone that is defined in a script or a notebook."""
        if self.ranks.size == 1:
            return content
        sent = [cloudpickle.dumps(content)]
        with self.explaining_deaths():
            self._connect()
            distributed.broadcast_object_list(sent, src=0)
        return content if self.is_rank_zero else pickle.loads(sent[0])

    def barrier(self) -> None:
        self.gather(None)

    def close(self) -> None:
        """End the group in good order. Every rank must come here."""
        try:
            if self._store is not None and not self._ended.is_set():
                self.barrier()  # a launcher may kill rank 0, with its checkpoint half written, once another has exited
                self._ended.set()
                # A thread that comes back from torch while Python exits aborts the process, so each has to be done.
                self._watcher.join(_LONGEST_JOIN)
                distributed.destroy_process_group()
                if self._is_launched:
                    time.sleep(_SETTLING)  # gloo's outlast the group, and need the GIL to free the barrier's tensors
                if self._workers:
                    self._workers.wait()
        finally:
            self._abort("The group has ended.")

    @contextmanager
    def explaining_deaths(self) -> Iterator[None]:
        """Raise the cause of another rank's failure, of which torch reports only a closed or aborted connection."""
        try:
            yield
        except (ForecastError, InputError, Pruned):
            raise
        except Exception as error:
            is_loss = isinstance(error, distributed.DistError) or "gloo" in str(error).casefold()
            if not self._failure(timeout=5 * is_loss) and is_loss:
                self._cause = f"Another process of this run has ended or cannot be reached: {error}"
            if self._cause:
                raise ForecastError(self._cause) from None
            raise

    def _connect(self) -> None:
        if self._store is not None:
            return
        if self._workers:
            self._workers.wait_until_ready()
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        rank, size = self.ranks.rank, self.ranks.size
        store, *_ = next(distributed.rendezvous(self._address, rank, size, timeout=_LONGEST_START))
        store.set_timeout(_LONGEST_WAIT)
        # torchrun keeps its store when it restarts a failed group. Ours has to outlast torch's use of it.
        store = self._shared_store = distributed.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
        with nullcontext() if self._is_launched else _on_loopback():
            backend = "nccl" if self.device.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=_LONGEST_WAIT, store=store, rank=rank, world_size=size)
            self._store = store.clone()  # type: ignore[attr-defined]  # a connection that no wait of torch's holds up
            watching = (self._failure, self._interrupt, self._ended)
            self._watcher = threading.Thread(target=failures.watch, args=watching, daemon=True)
            self._watcher.start()
            self._divide_cores()

    def _divide_cores(self) -> None:
        """Share the threads among the ranks that run on the same cores. srun may have given each its own."""
        cores = (self.ranks.machine, os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None)
        sharers = self.gather(cores).count(cores)
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(self._threads // sharers, 1))

    def _failure(self, timeout: float = 0) -> str | None:
        """Why another rank has failed, if one has. A worker that was killed has `timeout` seconds to show it."""
        if not (self._cause or self._ended.is_set()):  # the first one stays, since we then kill the other workers
            ending = self._workers.failure(timeout) if self._workers else None
            self._cause = (self._store is not None and failures.announced(self._store)) or ending
        return self._cause

    def _interrupt(self) -> None:
        """Wake the main thread from a collective that a failed rank will never join."""
        if self._workers:
            self._workers.kill()
        if distributed.group.WORLD:
            distributed.group.WORLD.abort()

    def _abort(self, cause: str) -> None:
        """End whatever is left of the group, with no wait for any other rank."""
        is_open = self._store is not None and not self._ended.is_set()
        self._ended.set()
        if self._store is not None and is_open and not self._cause:
            failures.announce(self._store, cause)
        if self._workers:
            self._workers.close()
        if is_open:
            failures.abort()
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)


def _is_agreed(error: BaseException | None) -> bool:
    """Whether every rank ends this way at the same step."""
    return error is None or isinstance(error, Pruned) or (isinstance(error, Stopped) and error.step is not None)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Bind gloo and NCCL to loopback, since the processes of one machine need no network."""
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    unset = [name for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if loopback and name not in os.environ]
    os.environ.update(dict.fromkeys(unset, loopback or ""))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
