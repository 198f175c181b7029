"""How a network follows a window that is unlike its training period: in its level, its scale or its kind of day.

Tensors are [step, variable or target, batch, node] in the node's standard deviations. Nothing here is learnt.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from stforecast.models.angles import Angles
from stforecast.models.batch import Inputs, Sizes
from stforecast.models.nodes import NodeParameters

_USUAL_STEP = 0.5  # a window whose mean step is larger is scaled down to it
_FOLLOWED_FROM = 0.25  # of the training range. This far outside it, the usual values have moved all the way
_LARGEST_ANOMALY = 4  # in a mean, which an extreme that has passed should not hold up
_DOUBT = 0.03  # of a day: so few readings say little about its kind
_CONVICTION = 2.5


class History(NamedTuple):
    readings: Tensor  # 0 in a gap
    observed: Tensor
    is_latest: Tensor  # 1 at each series' last reading


class Adapted(NamedTuple):
    usual: Tensor  # [step, statistic, target, batch, node], as they should be for this window
    anchor: Tensor  # [target, batch, node]: the best guess at the origin's reading
    shift: Tensor  # [target, batch, node]: how far the level has left the training range
    scale: Tensor  # [variable, batch, node]: at least 1
    departures: Tensor  # [departure, horizon, target, batch, node]: ways in which the leads may be unusual
    signs: Tensor  # [channel, batch, node]: what was done, for the head to know


class Adaptation(nn.Module):
    is_level: Tensor  # [variable, 1, 1]: 0 for an angle, which has neither level nor scale

    def __init__(self, sizes: Sizes, is_linked: bool) -> None:
        """Unless the nodes are linked, none may learn from another what kind of day it is."""
        super().__init__()
        self.sizes, self.angles, self.is_linked = sizes, Angles(sizes), is_linked
        self.register_buffer("is_level", (~self.angles.is_angle).float()[:, None, None], persistent=False)
        self.departures = 1 + sizes.recent + sizes.odd_days
        self.signs = sizes.variables + sizes.targets * (1 + sizes.recent + 2 * sizes.odd_days)

    def forward(
        self, inputs: Inputs, history: History, usual: Tensor, nodes: NodeParameters, drifts: Tensor
    ) -> Adapted:
        """`usual` is changed in place."""
        steps, targets = self.sizes.history, self.sizes.targets
        readings, observed, is_latest = (part[:, :targets] for part in history)
        scale, means = self._scale(history), usual[:steps, 0]
        departures, signs = [], [scale.log()]
        if self.sizes.odd_days:
            other_kind = nodes.standardised(inputs.other_kind, is_change=True)
            days = (inputs.days - inputs.days[:, :1]).T[:, None, :, None]
            evidence = self._evidence(readings - means, observed, other_kind, days)
            oddness = (_CONVICTION * evidence).clamp_(0, 1)
            usual += (oddness * other_kind)[:, None]
            departures.append((other_kind[steps:] * (days[steps:] == days[steps - 1]))[None])
            signs += [part.expand_as(readings[0]) for part in (evidence[steps - 1], oddness[:steps].mean(dim=0))]

        # An old reading is carried forward along the usual values. Without any, the usual value stands in.
        anomalies = self.angles.shorter_way(readings - means, dim=1)
        latest = (anomalies * is_latest).sum(dim=0)
        anchor, lowest, highest = means[-1] + latest, nodes.lowest[:targets], nodes.highest[:targets]
        outside = (anchor - anchor.clamp(lowest, highest)).abs_() * self.is_level[:targets]
        followed = (outside / (_FOLLOWED_FROM * (highest - lowest).clamp_(min=1))).clamp_(max=1)
        shift, bound = followed * latest, _LARGEST_ANOMALY * scale[:targets]
        level = ((anomalies - shift).clamp_(-bound, bound) * observed).sum(dim=0) / observed.sum(dim=0).clamp_(min=1)
        # Where the level wanders, a return to the training period's would be learnt, and would not come.
        drift = drifts * level
        usual += shift + drift
        departures.append((level - drift).expand(1, self.sizes.horizon, -1, -1, -1))
        signs.append(followed)
        if self.sizes.recent:
            recent = nodes.standardised(inputs.recent, is_change=True).transpose(0, 1)
            signs.append((recent[:, 0] == recent[:, 0]).flatten(0, 1))
            departures.append((recent - drift).clamp_(-bound, bound).nan_to_num_() * (1 - followed))
        return Adapted(usual, anchor, shift, scale, torch.cat(departures), torch.cat(signs))

    def _scale(self, history: History) -> Tensor:
        """How many times the window's steps are larger than is ordinary. One jump moves their mean only a little."""
        pairs = history.observed[1:] * history.observed[:-1]
        total = (history.readings.diff(dim=0).abs_() * pairs).sum(dim=0) * self.is_level
        return (total / (_USUAL_STEP * pairs.sum(dim=0).clamp_(min=1))).clamp_(min=1)

    def _evidence(self, anomalies: Tensor, observed: Tensor, other_kind: Tensor, days: Tensor) -> Tensor:
        """For each step, from −1 to 1: how much nearer its day's readings so far are to the other kind of day's."""
        gaps = other_kind[: len(anomalies)]
        terms = torch.stack([anomalies.abs() - (anomalies - gaps).abs_(), gaps.abs()]) * observed
        doubt = _DOUBT * self.sizes.slots * other_kind.abs().mean(dim=0)
        if self.is_linked:
            terms, doubt = terms.mean(dim=-1, keepdim=True), doubt.mean(dim=-1, keepdim=True)
        days = days.expand(-1, *terms.shape[2:])
        by_day = terms.new_zeros(2, *days.shape).scatter_add_(1, days[: len(anomalies)].expand_as(terms), terms)
        return (by_day[0] / (by_day[1] + doubt + 1e-6)).gather(0, days)
