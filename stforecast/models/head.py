"""The direct head: every lead's quantiles at once, as changes from the last reading."""

import numpy as np
import torch
from torch import Tensor, nn

from stforecast.config.settings import ModelSettings
from stforecast.models.batch import Sizes
from stforecast.models.embedding import Embedded
from stforecast.models.layers import StackedLinear, StackedOutput

_MESSAGE_CHANNELS = 16
_MOST_KNOTS = 6


class DirectHead(nn.Module):
    """A residual MLP. It gives each quantile's change, and a gate for each residual, which all quantiles share."""

    spline: Tensor  # [lead, knot]

    def __init__(self, sizes: Sizes, settings: ModelSettings, context: int, residuals: int, heads: int) -> None:
        super().__init__()
        width, members, self.dropout = settings.head, settings.members or 1, settings.dropout
        knots = min(sizes.horizon, _MOST_KNOTS) if settings.adaptive else sizes.horizon
        self.register_buffer("spline", _spline(sizes.horizon, knots), persistent=False)
        self.shapes = (sizes.quantiles, sizes.horizon, sizes.targets), (residuals, knots, sizes.targets)
        self.widths = [torch.Size(shape).numel() for shape in self.shapes]
        self.widen = StackedLinear(members, settings.hidden + context, width)
        if heads:
            self.message = StackedLinear(members, width, _MESSAGE_CHANNELS)
            self.update = StackedLinear(members, heads * _MESSAGE_CHANNELS, width)
        self.inner, self.outer = StackedLinear(members, width, width), StackedLinear(members, width, width)
        self.changes = StackedOutput(members, width, sum(self.widths))  # so an untrained network is persistence

    def forward(self, state: Tensor, embedded: Embedded) -> Tensor:
        """[member, hidden, batch × node] → [member, batch, horizon, node, target, quantile]."""
        members, (batch, nodes) = len(state), embedded.anchor.shape[1:]
        hidden = self.widen(torch.cat([state.to(embedded.patches.dtype), *embedded.context], dim=1)).relu_()
        if embedded.aggregate:
            hidden = hidden + self.update(embedded.aggregate(self.message(hidden)))
        inner = self.inner(hidden).relu_()
        if self.training and self.dropout:  # one mask for all nodes, since drawing is slower than the products
            mask = nn.functional.dropout(inner.new_ones(*inner.shape[:2], batch, 1), self.dropout)
            inner = inner * mask.expand(-1, -1, -1, nodes).flatten(2)
        changes, gates = self.changes(hidden + self.outer(inner)).split(self.widths, dim=1)
        changes = changes.view(members, *self.shapes[0], batch, nodes)
        if len(embedded.residuals):
            gates = gates.clamp(-1, 1).view(-1, self.spline.shape[1], embedded.anchor.numel())
            gates = torch.bmm(self.spline.expand(len(gates), -1, -1), gates).view(members, *embedded.residuals.shape)
            changes = changes + (gates * embedded.residuals).sum(dim=1, keepdim=True)
        return torch.addcmul(embedded.anchor, changes, embedded.scale).permute(0, 4, 2, 5, 3, 1)


def _spline(leads: int, knots: int) -> Tensor:
    """Linear interpolation [lead, knot] between knots that lie closest at the first leads."""
    places = np.linspace(0, 1, knots) ** 1.5 * (leads - knots) + np.arange(knots)
    return torch.tensor(np.column_stack([np.interp(np.arange(leads), places, row) for row in np.eye(knots)])).float()
