"""The analogue forecast: a weighted mean of what followed the same time on earlier days, each brought to today's level.

One small perceptron for each target says how much a day counts and how it is corrected. It has no numbers for any
node or time of day, so a few weeks are enough to fit it.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

SPANS, FACTS = 3, 8  # over which two days are compared; and of the calendar, for each day and lead
HIDDEN = 32

_INPUTS, _OUTPUTS = 1 + FACTS + 4 * SPANS, 1 + 6 * SPANS
_LARGEST_DIFFERENCE = 4  # in standard deviations, so that one sensor's spike does not speak for the network
_NEAR, _SMALL = 0.05, 0.3  # the same: added to a distance, and to a level, before its logarithm is taken
_LARGEST_LOG_RATIO, _CORRECTION_PACE = 1.5, 0.2
_SOFTNESS = 0.37  # of the days' spread: within it the forecast is their mean, and beyond it their median


class Days(NamedTuple):
    """Today and the earlier days, in each node's standard deviations. An amount counts from its floor."""

    today: Tensor  # [target, origin, 1, step before, node]
    before: Tensor  # [target, origin, day, step before, node]
    after: Tensor  # [target, origin, day, lead, node]
    facts: Tensor  # [origin, day, lead, fact]. The first is 1 where the origin's day is of the same kind, or else −1
    kernels: Tensor  # [span, step before]
    sizes: Tensor  # [target, 1, 1, 1, node]: a node's say in the network's figures, or 0 if nothing may be pooled
    is_amount: Tensor  # [target, 1, 1, 1, 1]


class Analogues(NamedTuple):
    """The fitted perceptrons, and the share of the way that forecasts move towards theirs."""

    hidden: np.ndarray  # [target, input, hidden]
    output: np.ndarray  # [target, input + hidden, output]
    shares: np.ndarray  # [lead, target]

    @classmethod
    def untrained(cls, targets: int, horizon: int, random: np.random.Generator) -> Self:
        """Those whose forecast is the middle of the earlier days as they were."""
        hidden = random.uniform(-1, 1, (targets, _INPUTS, HIDDEN)) / np.sqrt(_INPUTS)
        output, shares = np.zeros((targets, _INPUTS + HIDDEN, _OUTPUTS)), np.zeros((horizon, targets))
        return cls(*(part.astype(np.float32) for part in (hidden, output, shares)))


def analogue_forecast(days: Days, hidden: Tensor, output: Tensor) -> Tensor:
    """The forecast [target, origin, lead, node]. It means nothing where no day has a reading."""
    shared, own, ratios, differences = _compared(days)
    facts = days.facts.expand(len(shared), *days.facts.shape)
    inputs = torch.cat([facts, shared[..., None, :].expand(*facts.shape[:-1], -1)], dim=-1).flatten(1, 3)
    outputs = (torch.cat([inputs, (inputs @ hidden).tanh()], dim=-1) @ output).view(*facts.shape[:-1], -1)
    prior, for_score, for_ratios, for_differences = outputs.split([1, *[2 * SPANS] * 3], dim=-1)
    values = days.after.nan_to_num()
    if days.is_amount.any():
        values = values * (_CORRECTION_PACE * for_ratios @ ratios).clamp(-2, 2).exp()
    values = values + _CORRECTION_PACE * for_differences @ differences
    weights = (prior + for_score @ own).masked_fill(days.after.isnan(), -1e4).softmax(dim=2)
    distances = (values - (weights * values).sum(dim=2, keepdim=True)).abs()
    weights = weights / (distances + _SOFTNESS * (weights * distances).sum(dim=2, keepdim=True) + 1e-4)
    return (weights * values).sum(dim=2) / weights.sum(dim=2)


def _compared(days: Days) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """How each day differs from today up to the origin.

    First the network's signs [target, origin, day, sign]. Then, each [target, origin, day, 2 × span, node], the nodes'
    signs, and the log ratios and differences of today's level, at the node and in the network.
    """
    gaps = days.today - days.before
    is_paired = (gaps == gaps).float()
    gaps = gaps.nan_to_num_().clamp_(-_LARGEST_DIFFERENCE, _LARGEST_DIFFERENCE)
    counts = days.kernels @ is_paired
    is_known, counts = (counts > 1e-3).float(), counts.clamp(min=1e-3)
    levels = days.before.nan_to_num().mul_(is_paired)
    own = [days.kernels @ part / counts for part in (gaps.abs(), gaps, levels)]
    says = is_known * days.sizes
    total = says.sum(dim=-1, keepdim=True)
    pooled = [(part * says).sum(dim=-1, keepdim=True) / total.clamp(min=1e-6) for part in own]
    is_pooled = (total > 0).float()
    change, pooled_change = (_change(parts[1], parts[2], days.is_amount) for parts in (own, pooled))

    # A day that is far even from the nearest of its kind is an odd one, such as a holiday.
    is_other = (days.facts[:, :, :1, :1] < 0) | (is_pooled == 0)
    nearest = pooled[0].masked_fill(is_other, 2).amin(dim=2, keepdim=True).expand_as(total)
    logs = [(part + _NEAR).log() + middle for part, middle in ((pooled[0], 1), (nearest, 1.5))]
    shared = [torch.ones_like(total[..., :1, :]), _relative(pooled[0], is_pooled), 2 * pooled_change.abs(), *logs]
    signs = [_relative(own[0], is_known), (change - pooled_change).abs() * is_known]
    ratios, differences = (
        torch.cat([node, network.expand_as(node)], dim=3)
        for node, network in ((change, pooled_change), (own[1], pooled[1] * ~days.is_amount))
    )
    return torch.cat(shared, dim=3)[..., 0], torch.cat(signs, dim=3), ratios * days.is_amount, differences


def _change(difference: Tensor, level: Tensor, is_amount: Tensor) -> Tensor:
    """Today's level beside a day's: for an amount their log ratio, or else their difference."""
    ratio = ((level + difference).clamp(min=0) + _SMALL) / (level.clamp(min=0) + _SMALL)
    return torch.where(is_amount, ratio.log_().clamp_(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO), difference)


def _relative(distances: Tensor, is_known: Tensor) -> Tensor:
    """Each day's log distance less the mean over the days, or 0 where it is unknown."""
    logs = (distances + _NEAR).log_().mul_(is_known)
    return (logs - logs.sum(dim=2, keepdim=True) / is_known.sum(dim=2, keepdim=True).clamp(min=1)) * is_known
