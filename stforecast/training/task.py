"""The Task: a network with its loss, as the trainer sees it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stforecast.models.angles import Angles
from stforecast.models.batch import Batch, Sizes


class Step(NamedTuple):
    loss: Tensor  # a mean over the count in totals["loss"]
    totals: dict[str, tuple[Tensor, Tensor]]  # (sum, count), which add up over batches. "loss" is among them


class Task(nn.Module):
    def step(self, batch: Any) -> Step:
        raise NotImplementedError


class ForecastTask(Task):
    """Pinball loss over the observed targets."""

    tilts: Tensor
    shares: Tensor

    def __init__(
        self,
        network: nn.Module,
        sizes: Sizes,
        quantiles: Sequence[float],
        first_spread: float,
        median_weight: float = 1,
    ) -> None:
        super().__init__()
        self.network, self.angles = network, Angles(sizes)
        self.median = list(quantiles).index(0.5)
        self.first_spread = first_spread  # puts the first target's error back in its units
        weights = torch.tensor([median_weight if level == 0.5 else 1.0 for level in quantiles])
        self.register_buffer("tilts", torch.tensor(quantiles) - 0.5, persistent=False)
        self.register_buffer("shares", weights / weights.sum(), persistent=False)

    def step(self, batch: Batch) -> Step:
        inputs, targets, teacher = batch
        quantiles, penalty, others = self.network(inputs, teacher)
        targets = targets.permute(1, 3, 2, 0).contiguous()  # [horizon, target, node, batch], as the head has them
        observed, targets = targets.isfinite().to(targets.dtype), targets.nan_to_num()
        losses = [self._losses(member.permute(4, 1, 3, 2, 0), targets, observed) for member in (quantiles, *others)]
        pinball, first_error = torch.stack(losses).mean(dim=0)
        counts = observed.sum(dim=(0, 2, 3))
        count, first_error = counts.sum(), first_error.detach() * self.first_spread
        totals = {"loss": (pinball.detach(), count), "mae": (first_error, counts[0])}
        return Step(pinball / count.clamp(min=1) + penalty, totals)

    def _losses(self, quantiles: Tensor, targets: Tensor, observed: Tensor) -> Tensor:
        """The sums of the pinball loss and of the first target's absolute error."""
        if self.angles.positions:
            median = quantiles[self.median].detach()
            targets = median + self.angles.shorter_way(targets - median, dim=1)
        errors = ((targets - quantiles) * observed).flatten(3)
        sizes = errors.abs().sum(dim=(1, 3))
        # max(q·e, (q − 1)·e), in a form that takes fewer passes
        pinball = ((sizes.sum(dim=1) / 2 + errors.flatten(1).sum(dim=1) * self.tilts) * self.shares).sum()
        return torch.stack([pinball, sizes[self.median, 0]])
