"""What the processes tell each other in every step, without making a host wait for its GPU."""

from typing import Any

import torch
from torch import Tensor, distributed


class StepExchange:
    def __init__(self) -> None:
        self._on_its_way: tuple[Tensor, Any] | None = None  # a wish being copied to the host, and the copy's event

    def start(self, count: Tensor, wants_pause: bool) -> None:
        """`count` is of this process's valid targets."""
        self._sums = torch.stack([count.float(), count.new_full((), wants_pause, dtype=torch.float32)])
        self._work = distributed.all_reduce(self._sums, async_op=True)

    def total_count(self) -> Tensor:
        assert self._work is not None
        self._work.wait()
        return self._sums[0]

    def is_pause_agreed(self) -> bool:
        """Whether any process wanted one in the step before, whose answer has reached the host by now."""
        earlier, self._on_its_way = self._on_its_way, None
        if earlier:
            earlier[1].synchronize()
            if earlier[0]:
                return True
        wishes, copied = self._sums[1].to("cpu", non_blocking=True), torch.get_device_module(self._sums.device).Event()
        copied.record()
        self._on_its_way = wishes, copied
        return False
