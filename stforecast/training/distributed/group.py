"""The process group: the processes that train one model together, which may be only one."""

import os
import pickle
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from typing import Any, Self

import cloudpickle
import torch
from torch import distributed

from stforecast.config.settings import TrainSettings
from stforecast.errors import ForecastError
from stforecast.training.distributed.launchers import Ranks, launched_ranks
from stforecast.training.distributed.workers import Workers
from stforecast.training.hardware import choose_device, require_gpus
from stforecast.training.plan import batch_size_for

_LAUNCHERS_ADDRESS = "env://"
_LONGEST_WAIT = timedelta(hours=1)  # the others wait while rank 0 reads, and NCCL would give up in ten minutes


class ProcessGroup:
    """One process's view of its group. Rank 0 alone reads the data, writes files and talks to MLflow."""

    def __init__(self, ranks: Ranks, device: torch.device, address: str = _LAUNCHERS_ADDRESS) -> None:
        self.ranks, self.device, self._address = ranks, device, address
        self._workers: Workers | None = None
        self._cleanup = ExitStack()

    @classmethod
    def start(cls, settings: TrainSettings) -> Self:
        """The group that torchrun or srun started, or else a new one with `train.devices` − 1 workers."""
        given, kind = launched_ranks(settings.devices), choose_device(settings)
        ranks, gpus = given or Ranks(size=settings.devices), torch.cuda.device_count()
        ranks.require_rows(batch_size_for(settings, nodes=1))  # the largest that any data would get
        if kind == "cuda" and not given:
            require_gpus(ranks.size)
        # srun may show each task only its own GPU.
        group = cls(ranks, torch.device(kind, ranks.local_rank % gpus) if kind == "cuda" else torch.device(kind))
        if not given and ranks.size > 1:
            group._workers = group._cleanup.enter_context(Workers(ranks.size, kind))
            group._address = group._workers.address
        return group

    def __enter__(self) -> Self:
        if self._address == _LAUNCHERS_ADDRESS:  # connect now, so that gloo tells the others if rank 0 fails
            self.barrier()
        return self

    def __exit__(self, *raised: Any) -> None:
        self._cleanup.__exit__(*raised)

    def close(self) -> None:
        self._cleanup.close()

    @property
    def is_rank_zero(self) -> bool:
        return self.ranks.rank == 0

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

    @contextmanager
    def explaining_deaths(self) -> Iterator[None]:
        """Raise the cause of another rank's failure, of which torch reports only a closed connection."""
        try:
            yield
        except RuntimeError as error:
            is_loss = isinstance(error, distributed.DistError) or "gloo" in str(error).casefold()
            if isinstance(error, ForecastError) or not is_loss:
                raise
            cause = self._workers and self._workers.failure(timeout=5)
            raise ForecastError(
                cause or f"Another process of this run has ended or cannot be reached: {error}"
            ) from None

    def _connect(self) -> None:
        if distributed.is_initialized():
            return
        if self._workers:
            self._workers.wait_until_ready()
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        with nullcontext() if self._address == _LAUNCHERS_ADDRESS else _on_loopback():
            distributed.init_process_group(
                backend, self._address, timeout=_LONGEST_WAIT, rank=self.ranks.rank, world_size=self.ranks.size
            )
            self._cleanup.callback(distributed.destroy_process_group)
            here = self.gather(self.ranks.machine).count(self.ranks.machine)
        if "OMP_NUM_THREADS" not in os.environ:  # threads that outnumber the cores slow each other tenfold
            self._cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(max(torch.get_num_threads() // here, 1))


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
