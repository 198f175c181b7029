"""The Task: all that the trainer knows about what it trains."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stforecast.models.batch import Batch

_SILENCED_SHARE = 0.03


class Step(NamedTuple):
    loss: Tensor
    totals: dict[str, tuple[Tensor, Tensor]]  # (sum, count), which add up over batches. "loss" is among them


class Task(nn.Module):
    def step(self, batch: Any) -> Step:
        raise NotImplementedError


class ForecastTask(Task):
    """Pinball loss over the observed targets."""

    levels: Tensor

    def __init__(self, network: nn.Module, quantiles: Sequence[float], first_spread: float) -> None:
        super().__init__()
        self.network = network
        self.median = list(quantiles).index(0.5)
        self.first_spread = first_spread  # puts the first target's error back in its units
        self.register_buffer("levels", torch.tensor(quantiles), persistent=False)

    def step(self, batch: Batch) -> Step:
        inputs, targets = batch
        if self.training:  # silence a few sensors, so that the network learns to forecast an absent one
            windows, _, nodes, _ = inputs.readings.shape
            silenced = torch.rand(windows, 1, nodes, 1, device=targets.device) < _SILENCED_SHARE
            inputs = inputs._replace(readings=inputs.readings.masked_fill(silenced, torch.nan))
        observed = ~targets.isnan()
        errors = (targets.nan_to_num()[..., None] - self.network(inputs)) * observed[..., None]
        # max(q·e, (q − 1)·e), in a form that takes fewer passes
        pinball = (errors.abs().sum() / 2 + (errors * (self.levels - 0.5)).sum()) / len(self.levels)
        count = observed.sum()
        first_error = errors.detach()[..., 0, self.median].abs().sum() * self.first_spread
        totals = {"loss": (pinball.detach(), count), "mae": (first_error, observed[..., 0].sum())}
        return Step(pinball / count.clamp(min=1), totals)
