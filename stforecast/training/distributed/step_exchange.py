"""The all-reduce of each step's target count and pause request, which never makes a host wait for its GPU."""

from typing import Any

import torch
from torch import Tensor, distributed


class StepExchange:
    def __init__(self) -> None:
        self._wants_pause = False  # which goes out with the next step's count
        self._pending: tuple[Tensor, Any] | None = None  # requests on their way to the host, and the event

    def start(self, count: Tensor) -> None:
        """Start the all-reduce. `count` is the number of this rank's valid targets."""
        self._sums = torch.stack([count.float(), count.new_full((), self._wants_pause, dtype=torch.float32)])
        self._work = distributed.all_reduce(self._sums, async_op=True)

    def total_count(self) -> Tensor:
        assert self._work is not None
        self._work.wait()
        return self._sums[0]

    def is_pause_agreed(self, wants_pause: bool) -> bool:
        """Whether any rank asked for a pause in the step before, whose result has reached the host by now."""
        self._wants_pause = wants_pause
        earlier, self._pending = self._pending, None
        if earlier:
            earlier[1].synchronize()
            if earlier[0]:
                self._wants_pause = False
                return True
        asked, copied = self._sums[1].to("cpu", non_blocking=True), torch.get_device_module(self._sums.device).Event()
        copied.record()
        self._pending = asked, copied
        return False
