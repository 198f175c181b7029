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
    """A network with its loss, which is all that the trainer knows of a problem."""

    network: nn.Module

    def step(self, batch: Any) -> Step:
        raise NotImplementedError


class ForecastTask(Task):
    """Pinball loss over the observed targets."""

    tilts: Tensor
    halves: Tensor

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
        shares, levels = (part.view(-1, 1, 1, 1, 1) for part in (weights / weights.sum(), torch.tensor(quantiles)))
        self.register_buffer("tilts", shares * (0.5 - levels), persistent=False)
        self.register_buffer("halves", shares / 2, persistent=False)

    def step(self, batch: Batch) -> Step:
        """In training each member has a loss of its own. Otherwise their mean is scored."""
        inputs, targets, teacher = batch
        members, penalty, weights = self.network(inputs, teacher)
        members = members.permute(0, 5, 2, 4, 1, 3)  # [member, quantile, horizon, target, batch, node], as in the head
        members = members if self.training else members.mean(dim=0, keepdim=True)
        targets = targets.permute(1, 3, 0, 2).contiguous()
        observed, targets = (targets == targets).to(targets.dtype), targets.nan_to_num()
        if self.angles.positions:
            median = members.detach()[:, self.median, None]
            targets = median + self.angles.shorter_way(targets - median, dim=3)
        errors = members - targets
        # The pinball loss is the error times a slope that depends only on its sign, so its gradient is one product.
        plain = errors.detach()
        slopes = torch.addcmul(self.tilts, plain.sign(), self.halves).mul_(observed * weights)
        pinball = torch.dot(errors.flatten(), slopes.flatten()) / len(members)
        count, first = observed.sum(), observed[:, 0]
        first_error = (plain[:, self.median, :, 0].abs() * first).sum() * (self.first_spread / len(members))
        totals = {"loss": (pinball.detach(), count), "mae": (first_error, first.sum())}
        return Step(pinball / count.clamp(min=1) + penalty, totals)
