"""The embeddings: from a window of readings to what every backbone and the head start from.

Inside, tensors are [step or channel, variable, node, batch]: with the many rows last, every operation is vectorised.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from stforecast.config.settings import ModelSettings
from stforecast.models.angles import Angles
from stforecast.models.batch import Inputs, NodeArrays, Sizes
from stforecast.models.exchange import LeaderExchange
from stforecast.models.nodes import NODE_CHANNELS, NodeParameters
from stforecast.nn.dense import Dense

PATCH_CHANNELS = 16

_MOST_STEPS_SHOWN = 48  # of a long window, to the head
_RANGES_SHOWN = 4
_LEADER_LAGS = 6
_LARGEST_INPUT = 8  # in standard deviations. A network has no sensible answer far beyond what it has seen


class Embedded(NamedTuple):
    patches: Tensor  # [batch, steps, node, channels], for the backbone
    context: list[Tensor]  # each [node, batch, channel], for the head
    anchor: Tensor  # [target, node, batch]: the level that forecasts are changes from
    scale: Tensor  # [target, node, 1]: the size of a change of 1
    residuals: Tensor  # [residual, horizon, target, node, batch]: the usual mean and median less the anchor
    last: Tensor  # [batch, node, target]: where a recurrent decoder starts, as a change


class RichEmbedding(nn.Module):
    """The default embedding. It cuts the history into patches, so that the recurrence is short for any history."""

    recency: Tensor
    drifts: Tensor
    _past: Tensor
    _leader_lags: Tensor
    _leads: Tensor
    _ranges: Tensor

    residuals = 2

    def __init__(self, sizes: Sizes, settings: ModelSettings, arrays: NodeArrays) -> None:
        super().__init__()
        self.sizes, self.angles, self.dropout = sizes, Angles(sizes), settings.dropout
        self.uses_usual = settings.usual
        self.register_buffer("recency", torch.arange(1.0, sizes.history + 1).view(-1, 1, 1, 1), persistent=False)
        self.register_buffer("drifts", torch.from_numpy(arrays.drifts).float()[:, None, None], persistent=False)
        self.any_drifts = bool(arrays.drifts.any())
        self.patch_steps = math.ceil(sizes.history / settings.patches)
        self.steps, self.channels = math.ceil(sizes.history / self.patch_steps), PATCH_CHANNELS
        self.nodes = NodeParameters(arrays, has_exchange=settings.decoder == "direct")
        self.from_statics = nn.Parameter(torch.zeros(arrays.statics.shape[1], NODE_CHANNELS))
        step_channels = 3 * sizes.variables + len(sizes.angles) + sizes.targets
        self.from_readings = Dense(self.patch_steps * step_channels, self.channels)
        self.from_calendar = nn.Linear(sizes.calendar, self.channels, bias=False)
        self.from_node = nn.Linear(NODE_CHANNELS, self.channels, bias=False)
        self.heads = self.exchange.heads if self.exchange else 0

        # Buffers, since a list would be copied to the GPU at every step.
        for name, most in (("_past", _MOST_STEPS_SHOWN), ("_leader_lags", _LEADER_LAGS)):
            self.register_buffer(name, sizes.history - 1 - torch.tensor(_lags(sizes.history, most)).long(), False)
        for name, most in (("_leads", _MOST_STEPS_SHOWN), ("_ranges", _RANGES_SHOWN)):
            steps = torch.linspace(0, sizes.horizon - 1, min(sizes.horizon, most))
            self.register_buffer(name, steps.round().long(), persistent=False)
        known = _known_channels(sizes)
        by_target = 3 + len(self._past) + 2 * len(self._leads) + 2 * len(self._ranges)
        own = sizes.targets * by_target + sum(index < sizes.targets for index in sizes.angles)
        shared = sizes.variables * (1 + len(self._leader_lags)) + 2 * sizes.targets
        self.context_channels = sizes.calendar + own + sizes.horizon * known + NODE_CHANNELS + self.heads * shared
        self.ahead_channels = sizes.targets + sizes.calendar + known

    @property
    def exchange(self) -> LeaderExchange | None:
        return self.nodes.exchange

    def forward(self, inputs: Inputs) -> Embedded:
        history, targets, (batch, _, nodes, _) = self.sizes.history, self.sizes.targets, inputs.readings.shape
        readings, usual = self._in_node_scale(inputs.readings), self._in_node_scale(inputs.usual)
        observed = readings.isfinite().to(readings.dtype)
        readings = readings.nan_to_num_()
        ages = observed * self.recency
        recency = ages.amax(dim=0)
        last = (readings * (ages - recency + 1).clamp_(min=0)).sum(dim=0)
        change = self.angles.shorter_way(readings - last, dim=1).mul_(observed)
        # A node without any reading starts from its usual value, and its neighbours must tell the rest.
        anchor = torch.where(recency[:targets] > 0, last[:targets], usual[history - 1, 0])
        if self.any_drifts:  # a return to the training period's level would be learnt, and would not come
            anomalies = (readings[:, :targets] - usual[:history, 0]) * observed[:, :targets]
            usual += self.drifts * anomalies.sum(dim=0) / observed[:, :targets].sum(dim=0).clamp(min=1)
        # On a day that is not usual, the network must do without.
        usual = self.angles.shorter_way(usual - anchor, dim=2).mul_(
            self._kept(2 * self.dropout, anchor) * self.uses_usual
        )
        node = self.nodes.embedding + self.nodes.statics @ self.from_statics
        node = node[:, None] * self._kept(self.dropout, anchor)[..., None]

        steps = torch.cat([self.angles.unfold(readings, dim=1), change, observed, usual[:history, 0]], dim=1)
        steps = pad(_bounded(steps), (0, 0, 0, 0, 0, 0, -history % self.patch_steps, 0)).view(
            self.steps, -1, nodes, batch
        )
        patch_ends = inputs.calendar[:, (history - 1) % self.patch_steps : history : self.patch_steps]
        patches = self.from_readings(steps.permute(2, 0, 3, 1).contiguous())
        patches = patches + self.from_calendar(patch_ends).transpose(0, 1) + self.from_node(node)[:, None]

        ahead = usual[history:]
        own = [
            inputs.calendar[:, history - 1].T[:, None].expand(-1, nodes, -1),
            self.angles.unfold(anchor, dim=0),
            recency[:targets] / history,
            usual[history - 1, 0],
            change[:, :targets].index_select(0, self._past),
            ahead[:, :2].index_select(0, self._leads),
            ahead[:, 2:].index_select(0, self._ranges),
            _known_ahead(inputs, self.angles).permute(1, 3, 2, 0),
        ]
        context = [_as_rows(_bounded(torch.cat([part.flatten(0, -3) for part in own]))), node]
        if self.exchange:
            levels = torch.cat([anchor, last[targets:]])
            context.append(
                self._from_leaders(
                    levels, change.index_select(0, self._leader_lags), usual[history - 1 :: len(ahead), 0]
                )
            )
        scale, offset = self.nodes.scale[:targets], self.nodes.offset[:targets]
        start = anchor.new_zeros(batch, nodes, targets)
        residuals = ahead[:, : self.residuals].transpose(0, 1)
        return Embedded(patches.transpose(0, 2), context, (anchor - offset) * scale, scale, residuals, start)

    def ahead(self, inputs: Inputs, embedded: Embedded) -> Tensor:
        """What is known of each lead: [batch, horizon, node, ahead_channels]."""
        clock = inputs.calendar[:, self.sizes.history :, None].expand(-1, -1, self.sizes.nodes, -1)
        return torch.cat([embedded.residuals[0].permute(3, 0, 2, 1), clock, _known_ahead(inputs, self.angles)], dim=-1)

    def _in_node_scale(self, values: Tensor) -> Tensor:
        """The values [batch, ..., node, variable] with the rows last, and a quiet street's counts like a busy one's."""
        *leading, nodes, variables = values.shape[1:]
        sized = values.new_empty(*leading, variables, nodes, len(values)).copy_(values.movedim(0, -1).transpose(-2, -3))
        return sized.div_(self.nodes.scale[:variables]).add_(self.nodes.offset[:variables])

    def _kept(self, dropout: float, like: Tensor) -> Tensor:
        """A dropout mask [node, batch] of 0 and 1."""
        kept = like.new_ones(like.shape[-2:])
        return kept.bernoulli_(max(1 - dropout, 0)) if self.training and dropout else kept

    def _from_leaders(self, levels: Tensor, *changes: Tensor) -> Tensor:
        """The leaders' levels less the node's own, and their changes: [node, batch, channel]."""
        assert self.exchange
        messages = _as_rows(_bounded(torch.cat([levels, *(change.flatten(0, 1) for change in changes)])))
        own = pad(messages[..., : len(levels)], (0, messages.shape[-1] - len(levels)))
        return (self.exchange(messages) - own[:, None]).transpose(1, 2).flatten(2)


class PlainEmbedding(nn.Module):
    """The published models' input: the scaled readings, step by step, with a gap as the mean."""

    residuals, heads, exchange = 0, 0, None

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.steps, self.channels = sizes, sizes.history, sizes.variables
        self.angles, self.ahead_channels = Angles(sizes), _known_channels(sizes)
        self.context_channels = sizes.horizon * self.ahead_channels

    def forward(self, inputs: Inputs) -> Embedded:
        readings = inputs.readings.nan_to_num()
        last = readings[:, -1, :, : self.sizes.targets]
        context = [_known_ahead(inputs, self.angles).permute(2, 0, 1, 3).flatten(2)]
        anchor = torch.zeros_like(last).permute(2, 1, 0)
        residuals = anchor.new_zeros(0, self.sizes.horizon, *anchor.shape)
        return Embedded(readings, context, anchor, anchor.new_ones(1, 1, 1), residuals, last)

    def ahead(self, inputs: Inputs, embedded: Embedded) -> Tensor:
        return _known_ahead(inputs, self.angles)


def _bounded(values: Tensor) -> Tensor:
    return values.clamp_(-_LARGEST_INPUT, _LARGEST_INPUT)


def _as_rows(channels: Tensor) -> Tensor:
    """[channel, node, batch] → [node, batch, channel]. torch has a fast path for transposing a matrix."""
    return channels.flatten(1).T.contiguous().view(*channels.shape[1:], -1)


def _lags(history: int, most: int) -> list[int]:
    """The latest steps one by one, and earlier ones ever more thinly."""
    lags: list[int] = []
    for left in range(min(most, history - 1), 0, -1):
        latest = lags[-1] if lags else 0
        lags.append(max(latest + 1, round(latest * ((history - 1) / latest) ** (1 / left))) if lags else 1)
    return lags


def _known_channels(sizes: Sizes) -> int:
    return 3 * sizes.future + sum(index >= sizes.variables - sizes.future for index in sizes.angles)


def _known_ahead(inputs: Inputs, angles: Angles) -> Tensor:
    """Each future input, its change since the origin, and whether it is there: [batch, horizon, node, channel]."""
    future, first = inputs.future, inputs.readings.shape[-1] - inputs.future.shape[-1]
    if not future.shape[-1]:
        return future
    padded = pad(future, (first, 0))
    change = angles.shorter_way(padded - inputs.readings[:, -1:])[..., first:]
    levels = angles.unfold(padded)
    earlier_angles = sum(index < first for index in angles.positions)
    levels = torch.cat([levels[..., first : padded.shape[-1]], levels[..., padded.shape[-1] + earlier_angles :]], -1)
    return torch.cat([levels, change, ~future.isnan()], dim=-1).nan_to_num()
