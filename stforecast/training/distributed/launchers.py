"""A process's ranks, as torchrun or srun sets them in the environment."""

import os
from typing import NamedTuple

from stforecast.errors import InputError


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on its machine
    machine: int = 0

    def require_rows(self, batch_size: int) -> None:
        if self.size > batch_size:
            raise InputError(
                f"{self.size} processes share each batch, so train.batch_size must be at least {self.size}. "
                "Raise it, or use fewer devices."
            )


def launched_ranks(devices: int) -> Ranks | None:
    ranks = _torchrun_ranks() or _srun_ranks()
    if ranks and devices not in (1, ranks.size, int(os.environ.get("LOCAL_WORLD_SIZE", 1))):
        raise InputError(f"The launcher started {ranks.size} processes, so leave --devices out.")
    return ranks


def _torchrun_ranks() -> Ranks | None:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or "RANK" not in os.environ:
        return None
    rank, local_rank = int(os.environ["RANK"]), int(os.environ.get("LOCAL_RANK", 0))
    return Ranks(rank, size, local_rank, machine=rank - local_rank)


def _srun_ranks() -> Ranks | None:
    """The ranks of a SLURM task. This also sets the rendezvous address, as torchrun does."""
    size = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if size == 1:
        return None
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    job = SLURMEnvironment(auto_requeue=False)
    os.environ.update(MASTER_ADDR=job.main_address, MASTER_PORT=str(job.main_port))
    return Ranks(job.global_rank(), size, job.local_rank(), job.node_rank())
