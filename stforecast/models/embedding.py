"""The embeddings, which turn a window of readings into what every backbone and the head start from.

Inside, tensors are [step or channel, variable, batch, node]. The members share all that is not learnt.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from stforecast.config.settings import ModelSettings
from stforecast.models.adaptation import Adaptation, History
from stforecast.models.angles import Angles
from stforecast.models.batch import Inputs, NodeArrays, Sizes
from stforecast.models.exchange import Aggregate
from stforecast.models.layers import StackedLinear
from stforecast.models.nodes import NODE_CHANNELS, NodeParameters

PATCH_CHANNELS = 16

_PAST_SHOWN, _LEADS_SHOWN = 12, 6  # of a long window, to the head
_STEPS_SHOWN_UNADAPTED = 48
_RANGES_SHOWN = 4
_LEADER_LAGS = 6
_KNEE = 3  # in standard deviations: larger inputs grow only as their square root
_LARGEST_INPUT = 8  # for a network that does not adapt


class Embedded(NamedTuple):
    patches: Tensor  # [member, channel, step, batch, node], for the backbone
    context: list[Tensor]  # each [member, channel, batch × node], for the head
    anchor: Tensor  # [target, batch, node]: the level that forecasts are changes from
    scale: Tensor  # [target, batch or 1, node]: the size of a change of 1
    residuals: Tensor  # [residual, horizon, target, batch, node]: changes, first those that lead to the usual values
    last: Tensor  # [target, batch, node]: where a recurrent decoder starts, as a change
    aggregate: Aggregate | None = None
    weights: Tensor | float = 1.0  # as in a Prediction


class RichEmbedding(nn.Module):
    """Cuts the history into a few patches, so that the recurrence is short however long the history is."""

    recency: Tensor
    drifts: Tensor
    _past: Tensor
    _leader_lags: Tensor
    _leads: Tensor
    _ranges: Tensor

    def __init__(self, sizes: Sizes, settings: ModelSettings, arrays: NodeArrays, is_linked: bool) -> None:
        super().__init__()
        self.sizes, self.angles, self.dropout = sizes, Angles(sizes), settings.dropout
        self.uses_usual, members = settings.usual, settings.members or 1
        self.adaptation = Adaptation(sizes, is_linked) if settings.adaptive else None
        self.register_buffer("recency", torch.arange(1.0, sizes.history + 1).view(-1, 1, 1, 1), persistent=False)
        self.register_buffer("drifts", torch.from_numpy(arrays.drifts).float()[:, None, None], persistent=False)
        self.patch_steps = math.ceil(sizes.history / settings.patches)
        self.steps, self.channels = math.ceil(sizes.history / self.patch_steps), PATCH_CHANNELS
        self.nodes = NodeParameters(arrays, members, has_exchange=settings.decoder == "direct")
        self.from_statics = nn.Parameter(torch.zeros(members, arrays.statics.shape[1], NODE_CHANNELS))
        step_channels = 3 * sizes.variables + len(sizes.angles) + sizes.targets
        self.from_readings = StackedLinear(members, self.patch_steps * step_channels, self.channels)
        self.from_calendar = StackedLinear(members, sizes.calendar, self.channels, bias=False)
        self.from_node = StackedLinear(members, NODE_CHANNELS, self.channels, bias=False)
        self.heads = self.nodes.exchange.heads if self.nodes.exchange else 0

        # Buffers, since a list would be copied to the GPU at every step.
        past, leads = (_PAST_SHOWN, _LEADS_SHOWN) if settings.adaptive else (_STEPS_SHOWN_UNADAPTED,) * 2
        for name, most in (("_past", past), ("_leader_lags", _LEADER_LAGS)):
            self.register_buffer(name, sizes.history - 1 - torch.tensor(_lags(sizes.history, most)).long(), False)
        for name, most in (("_leads", leads), ("_ranges", _RANGES_SHOWN)):
            steps = torch.linspace(0, sizes.horizon - 1, min(sizes.horizon, most))
            self.register_buffer(name, steps.round().long(), persistent=False)
        known, self.residuals = _known_channels(sizes), 2
        by_target = 3 + len(self._past) + 2 * len(self._leads) + 2 * len(self._ranges)
        own = sizes.targets * by_target + sum(index < sizes.targets for index in sizes.angles)
        if self.adaptation:
            own += self.adaptation.signs + sizes.targets * (1 + self.adaptation.departures)
            self.residuals += 1 + self.adaptation.departures
        shared = sizes.variables * (1 + len(self._leader_lags)) + 2 * sizes.targets
        self.context_channels = sizes.calendar + own + sizes.horizon * known + NODE_CHANNELS + self.heads * shared
        self.ahead_channels = sizes.targets + sizes.calendar + known

    def forward(self, inputs: Inputs) -> Embedded:
        history, targets, variables = self.sizes.history, self.sizes.targets, self.sizes.variables
        readings, usual = self.nodes.standardised(inputs.readings), self.nodes.standardised(inputs.usual)
        observed = (readings == readings).to(readings.dtype)
        readings = readings.nan_to_num_()
        ages = observed * self.recency
        recency = ages.amax(dim=0)
        is_latest = (ages - recency.clamp(min=1)).add_(1).clamp_(min=0)
        last, recency = (readings * is_latest).sum(dim=0), recency[:targets]
        change = self.angles.shorter_way(readings - last, dim=1).mul_(observed)
        # On a day that is not usual, and at a node that it has never seen, the network must do without usual values.
        kept = self._kept(2 * self.dropout, last[0]) * self.uses_usual
        scale, weights = self.nodes.scale[:targets], 1.0
        if self.adaptation:
            adapted = self.adaptation(inputs, History(readings, observed, is_latest), usual, self.nodes, self.drifts)
            anchor, shift = adapted.anchor, pad(adapted.shift, (0, 0, 0, 0, 0, variables - targets))
            levels = (torch.cat([anchor, last[targets:]]) - shift) / adapted.scale
            readings = readings.sub_(shift).mul_(observed).div_(adapted.scale)
            change, kept = change.div_(adapted.scale), kept / adapted.scale[:targets]
            # Half of the loss is the plain error, and half gives every node the same weight.
            mean, scale = scale.mean(dim=-1, keepdim=True), scale * adapted.scale[:targets]
            weights = 0.5 / mean + 0.5 / scale
        else:
            anchor = torch.where(recency > 0, last[:targets], usual[history - 1, 0])
            anomalies = (readings[:, :targets] - usual[:history, 0]) * observed[:, :targets]
            usual += self.drifts * anomalies.sum(dim=0) / observed[:, :targets].sum(dim=0).clamp(min=1)
            levels = torch.cat([anchor, last[targets:]])
        usual = self.angles.shorter_way(usual.sub_(anchor), dim=2).mul_(kept)

        now, (statistics, ranges) = usual[history - 1, 0], usual[history:].split(2, dim=1)
        own = [
            inputs.calendar[:, history - 1].T[..., None].expand(-1, *now.shape[1:]),
            self.angles.unfold(levels[:targets], dim=0),
            recency / history,
            now,
            change[:, :targets].index_select(0, self._past).flatten(0, 1),
            statistics.index_select(0, self._leads).flatten(0, 2),
            ranges.index_select(0, self._ranges).flatten(0, 2),
        ]
        if self.sizes.future:
            own.append(_known_ahead(inputs, self.angles).permute(1, 3, 0, 2).flatten(0, 1))
        residuals = statistics.transpose(0, 1)
        if self.adaptation:
            departures = adapted.departures.mul_(kept)
            own += [adapted.signs, (history - recency).log1p_(), departures.mean(dim=1).flatten(0, 1)]
            residuals = torch.cat([residuals, self.angles.shorter_way(residuals[:1] - now, dim=2), departures])

        steps = torch.cat([self.angles.unfold(readings, dim=1), change, observed, usual[:history, 0]], dim=1)
        patches, node = self._patches(self._squashed(steps), inputs.calendar)
        context = [self._squashed(torch.cat(own)).flatten(1).to(patches.dtype).expand(len(node), -1, -1), node]
        if aggregate := self.nodes.exchange() if self.nodes.exchange else None:
            trends = [change.index_select(0, self._leader_lags), usual[history - 1 :: self.sizes.horizon, 0]]
            context.append(self._from_leaders(aggregate, levels, trends).to(patches.dtype))
        anchor = torch.addcmul(self.nodes.centre[:targets], anchor, self.nodes.scale[:targets])
        return Embedded(patches, context, anchor, scale, residuals, torch.zeros_like(anchor), aggregate, weights)

    def ahead(self, inputs: Inputs, embedded: Embedded) -> Tensor:
        """What is known of each lead: [batch, horizon, node, ahead_channels]."""
        clock = inputs.calendar[:, self.sizes.history :, None].expand(-1, -1, self.sizes.nodes, -1)
        return torch.cat([embedded.residuals[0].permute(2, 0, 3, 1), clock, _known_ahead(inputs, self.angles)], dim=-1)

    def _patches(self, steps: Tensor, calendar: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's patches of `steps` [step, channel, batch, node], and its numbers for each row's node."""
        history, (batch, nodes) = self.sizes.history, steps.shape[2:]
        node = torch.baddbmm(
            self.nodes.embedding, self.nodes.statics.expand(len(self.from_statics), -1, -1), self.from_statics
        )
        kept = self._kept(self.dropout, node.new_empty(len(node), 1, batch, nodes))
        node = (kept * node.mT.contiguous()[:, :, None]).flatten(2)
        if history % self.patch_steps:
            steps = pad(steps, (0, 0, 0, 0, 0, 0, -history % self.patch_steps, 0))
        by_patch = steps.to(node.dtype).view(self.steps, -1, batch * nodes).transpose(0, 1).flatten(1)
        ends = calendar[:, (history - 1) % self.patch_steps : history : self.patch_steps].permute(2, 1, 0).flatten(1)
        patches = self.from_readings(by_patch).view(len(node), -1, self.steps, batch, nodes)
        patches = patches + self.from_calendar(ends).view(*patches.shape[:4], 1)
        return patches + self.from_node(node).view(len(node), -1, 1, batch, nodes), node

    def _kept(self, dropout: float, like: Tensor) -> Tensor:
        """A mask of 0 and 1."""
        kept = torch.ones_like(like)
        return kept.bernoulli_(max(1 - dropout, 0)) if self.training and dropout else kept

    def _from_leaders(self, aggregate: Aggregate, levels: Tensor, trends: list[Tensor]) -> Tensor:
        """The leaders' levels less the node's own, and their trends: [member, channel, row]."""
        sent = self._squashed(torch.cat([levels, *(trend.flatten(0, 1) for trend in trends)])).flatten(1)
        own = pad(sent[: len(levels)], (0, 0, 0, len(sent) - len(levels))).repeat(self.heads, 1)
        with torch.autocast(sent.device.type, enabled=False):  # bf16 would blur small differences of large levels
            return aggregate(sent.expand(len(self.from_statics), -1, -1)) - own

    def _squashed(self, values: Tensor) -> Tensor:
        if not self.adaptation:
            return values.clamp_(-_LARGEST_INPUT, _LARGEST_INPUT)
        return values.mul_(values.square().div_(_KNEE**2).add_(1).sqrt_().rsqrt_())


class PlainEmbedding(nn.Module):
    """The published models' input: the scaled readings, step by step, with a gap as the mean."""

    residuals, heads = 0, 0

    def __init__(self, sizes: Sizes, members: int) -> None:
        super().__init__()
        self.sizes, self.members, self.steps, self.channels = sizes, members, sizes.history, sizes.variables
        self.angles, self.ahead_channels = Angles(sizes), _known_channels(sizes)
        self.context_channels = sizes.horizon * self.ahead_channels

    def forward(self, inputs: Inputs) -> Embedded:
        readings = inputs.readings.nan_to_num().permute(3, 1, 0, 2)
        last = readings[: self.sizes.targets, -1]
        known = _known_ahead(inputs, self.angles).permute(1, 3, 0, 2).flatten(2).flatten(0, 1)
        patches, known = (part.expand(self.members, *part.shape) for part in (readings, known))
        residuals = last.new_zeros(0, self.sizes.horizon, *last.shape)
        return Embedded(patches, [known], torch.zeros_like(last), last.new_ones(1, 1, 1), residuals, last)

    def ahead(self, inputs: Inputs, embedded: Embedded) -> Tensor:
        return _known_ahead(inputs, self.angles)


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
