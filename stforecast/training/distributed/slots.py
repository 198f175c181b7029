"""Share the machine among trainings that run side by side: the GPUs that are free, or else the cores."""

import logging
import os
import subprocess

import torch

from stforecast.config.settings import TrainSettings
from stforecast.training.hardware import choose_device, require_gpus

log = logging.getLogger(__name__)

_MOST_CPU_JOBS = 4  # each holds its own copy of the data
_IDLE_SHARE = 0.1  # of a GPU's memory and of its time


def plan_slots(settings: TrainSettings, jobs: int | None, trainings: int) -> list[dict[str, str]]:
    """The environment variables of each worker. Threads that outnumber the cores would slow each other tenfold."""
    cores, each = torch.get_num_threads(), settings.devices
    if choose_device(settings) == "cuda":
        require_gpus(each)
        busy, free = _busy_and_free_gpus()
        if len(free) < each:
            log.warning("Too few GPUs are free, so the least busy are shared with other programs.")
            free = (free + busy)[:each]
        groups = [",".join(free[start : start + each]) for start in range(0, len(free) - each + 1, each)]
        slots = [{"CUDA_VISIBLE_DEVICES": groups[job % len(groups)]} for job in range(jobs or len(groups))]
    else:
        slots = [{}] * (jobs or max(min(cores // each, _MOST_CPU_JOBS), 1))
    slots = slots[:trainings]
    return [slot | {"OMP_NUM_THREADS": str(max(cores // (len(slots) * each), 1))} for slot in slots]


def _busy_and_free_gpus() -> tuple[list[str], list[str]]:
    """The busy and the free GPUs, as CUDA_VISIBLE_DEVICES names them, each with the least loaded first."""
    count, loads = torch.cuda.device_count(), _loads()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")][:count] if visible else list(map(str, range(count)))
    load = {name: loads.get(f"GPU-{torch.cuda.get_device_properties(at).uuid}", 0) for at, name in enumerate(names)}
    ranked = sorted(load, key=load.__getitem__)
    return [name for name in ranked if load[name] > _IDLE_SHARE], [name for name in ranked if load[name] <= _IDLE_SHARE]


def _loads() -> dict[str, float]:
    """The load from 0 to 1 of each GPU that reports one, by UUID. Asking torch would take memory on every GPU."""
    query = ["nvidia-smi", "--query-gpu=uuid,memory.used,memory.total,utilization.gpu", "--format=csv,noheader,nounits"]
    try:
        rows = [line.split(", ") for line in subprocess.check_output(query, text=True, timeout=20).splitlines()]
    except (OSError, subprocess.SubprocessError):
        return {}
    return {
        uuid: max(int(used) / int(total), int(busy) / 100)
        for uuid, used, total, busy in (row for row in rows if len(row) == 4 and all(map(str.isdigit, row[1:])))
    }
