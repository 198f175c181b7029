"""Lightning's options for a process group that exists already."""

from typing import Any

from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from stforecast.training.distributed.group import ProcessGroup


class _OneDevicePerNode(LightningEnvironment):
    """An environment in which each process counts as a machine with one device, so machines may differ in size."""

    def __init__(self, group: ProcessGroup) -> None:
        super().__init__()
        self._rank = group.ranks.rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self._rank


class _AlreadyLaunched(DDPStrategy):
    """DDP without a launcher. Lightning's would refuse a notebook, and give each process all the cores."""

    def _configure_launcher(self) -> None:
        pass


def trainer_options(group: ProcessGroup) -> dict[str, Any]:
    """The Trainer's keywords that say where it runs."""
    return {
        "accelerator": group.device.type,
        "devices": [group.device.index] if group.device.type == "cuda" else 1,
        "num_nodes": group.ranks.size,
        # Buffers never change, and static_graph lets a backbone have weights that it does not use.
        "strategy": _AlreadyLaunched(broadcast_buffers=False, static_graph=True) if group.ranks.size > 1 else "auto",
        "plugins": [_OneDevicePerNode(group)],
    }
