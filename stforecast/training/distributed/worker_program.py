"""The program of each process that `Workers` starts."""

import os
import shutil
import sys
from pathlib import Path

from stforecast.children import when_parent_leaves
from stforecast.errors import Pruned, Stopped
from stforecast.imports import import_quickly
from stforecast.training.distributed.workers import ready_file, rendezvous_address
from stforecast.training.signals import Signals


def main(folder: Path, device_kind: str, size: int, rank: int) -> int:
    when_parent_leaves(lambda: _tidy_up_and_exit(folder))
    try:
        with Signals() as signals:  # before torch, which takes seconds to load
            import_quickly("stforecast.training.trainer")
            from stforecast.training.distributed.group import ProcessGroup
            from stforecast.training.distributed.launchers import Ranks
            from stforecast.training.hardware import device_of
            from stforecast.training.trainer import follow

            device = device_of(device_kind, rank)
            ready_file(folder, rank).touch()
            with ProcessGroup(Ranks(rank, size, rank), device, rendezvous_address(folder)) as group:
                follow(group, signals)
    except Stopped as stop:
        return stop.status
    except Pruned:
        return 0
    except Exception:
        if not ready_file(folder, rank).exists():
            raise
        return 1  # the group has left the cause for rank 0 to report
    return 0


def _tidy_up_and_exit(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    status = main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    sys.stdout.flush()
    os._exit(status)  # rank 0 is waiting, and torch takes a second to unload
