"""A process's ranks and its group's rendezvous address, as torchrun or srun sets them in the environment."""

import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from stforecast.errors import InputError

_FIRST_PORT, _PORTS, _PORTS_A_JOB = 15_000, 15_000, 7  # below those that Linux gives out by itself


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


class Launch(NamedTuple):
    ranks: Ranks
    address: str


def launched(devices: int) -> Launch | None:
    """What a launcher has given this process, if one started it among others."""
    launch = _by_torchrun() or _by_srun()
    if launch and devices not in (1, launch.ranks.size, int(os.environ.get("LOCAL_WORLD_SIZE", 1))):
        raise InputError(f"The launcher started {launch.ranks.size} processes, so leave --devices out.")
    return launch


def _by_torchrun() -> Launch | None:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or "RANK" not in os.environ:
        return None
    rank, local_rank = int(os.environ["RANK"]), int(os.environ.get("LOCAL_RANK", 0))
    return Launch(Ranks(rank, size, local_rank, machine=rank - local_rank), "env://")


def _by_srun() -> Launch | None:
    """A task of a step. Rank 0 is on the step's first node, which need not be the job's."""
    size = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if size == 1 or _is_typed_at_a_prompt():
        return None
    rank, local_rank, machine, job, step = (
        int(os.environ.get(f"SLURM_{name}", 0)) for name in ("PROCID", "LOCALID", "NODEID", "JOB_ID", "STEP_ID")
    )
    first_node = re.sub(r"\[(\d+).*?]", r"\1", os.environ["SLURM_STEP_NODELIST"]).partition(",")[0]  # of gpu[03-06],a
    host = os.environ.get("MASTER_ADDR", first_node)
    port = os.environ.get("MASTER_PORT", _FIRST_PORT + (_PORTS_A_JOB * job + step) % _PORTS)
    return Launch(Ranks(rank, size, local_rank, machine), f"tcp://{host}:{port}")


def _is_typed_at_a_prompt() -> bool:
    """Whether the task is a shell or a Python prompt of `srun --pty`, whose other tasks will never run this command.

    A step that is started from such a shell inherits its variables. But a shell gives each command a process group.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    with suppress(KeyError, OSError):
        return hasattr(sys, "ps1") or os.getpgrp() != os.getpgid(int(os.environ["SLURM_TASK_PID"]))
    return True
