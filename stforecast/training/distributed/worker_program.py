"""The program of each process that `Workers` starts."""

import gc
import os
import shutil
import sys
from pathlib import Path

from stforecast.errors import Stopped
from stforecast.training.distributed.children import when_parent_leaves
from stforecast.training.distributed.workers import cause_file, ready_file, rendezvous_address
from stforecast.training.signals import Signals


def main(folder: Path, device_kind: str, size: int, rank: int) -> int:
    when_parent_leaves(lambda: _tidy_up_and_exit(folder))
    try:
        with Signals() as signals:  # before torch, which takes seconds to load
            gc.disable()  # looking for cycles among all that loads would keep rank 0 waiting over a second
            import torch

            from stforecast.training.distributed.group import ProcessGroup
            from stforecast.training.distributed.launchers import Ranks
            from stforecast.training.trainer import follow

            gc.freeze()
            gc.enable()
            device = torch.device(f"cuda:{rank}" if device_kind == "cuda" else "cpu")
            ready_file(folder, rank).touch()
            with ProcessGroup(Ranks(rank, size, rank), device, rendezvous_address(folder)) as group:
                follow(group, signals)
    except Stopped as stop:
        return stop.status
    except Exception as error:  # rank 0 reports it, unless it has a cause of its own
        cause_file(folder, rank).write_text(str(error) or type(error).__name__)
        return 1
    return 0


def _tidy_up_and_exit(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    status = main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    sys.stdout.flush()
    os._exit(status)  # rank 0 is waiting, and torch takes a second to unload
