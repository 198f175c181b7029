"""The direct head: every lead's quantiles at once, as changes from the last reading."""

import torch
from torch import Tensor, nn

from stforecast.models.batch import Sizes


class DirectHead(nn.Module):
    def __init__(self, sizes: Sizes, in_channels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.shape = (sizes.horizon, sizes.targets, sizes.quantiles)
        self.widen = nn.Linear(in_channels, width)
        self.residual = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width))
        self.changes = nn.Linear(width, sizes.horizon * sizes.targets * sizes.quantiles)
        # An untrained network is persistence.
        nn.init.zeros_(self.changes.weight)
        nn.init.zeros_(self.changes.bias)

    def forward(self, state: Tensor, context: Tensor, anchor: Tensor) -> Tensor:
        """[batch, node, ...] → [batch, horizon, node, target, quantile]."""
        hidden = self.widen(torch.cat([state, context], dim=-1)).relu()
        changes = self.changes(hidden + self.residual(hidden)).unflatten(-1, self.shape)
        return (anchor[:, :, None, :, None] + changes).transpose(1, 2)
