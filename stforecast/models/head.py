"""The direct head: every lead's quantiles at once, as changes from the last reading."""

import torch
from torch import Tensor, nn

from stforecast.config.settings import ModelSettings
from stforecast.models.batch import Sizes
from stforecast.models.embedding import Embedded
from stforecast.models.exchange import LeaderExchange
from stforecast.nn.dense import Dense

_MESSAGE_CHANNELS = 16


class OutputLayer(Dense):
    """A network's last layer, which Muon leaves to AdamW."""


class DirectHead(nn.Module):
    def __init__(self, sizes: Sizes, settings: ModelSettings, context: int, residuals: int, heads: int) -> None:
        super().__init__()
        width, self.dropout = settings.head, settings.dropout
        self.shape = (sizes.quantiles + residuals, sizes.horizon, sizes.targets)
        self.widen = Dense(settings.hidden + context, width)
        if heads:
            self.message, self.update = Dense(width, _MESSAGE_CHANNELS), Dense(heads * _MESSAGE_CHANNELS, width)
        self.inner, self.outer = Dense(width, width), Dense(width, width)
        self.changes = OutputLayer(width, torch.Size(self.shape).numel())
        # An untrained network is persistence.
        nn.init.zeros_(self.changes.weight)
        nn.init.zeros_(self.changes.bias)

    def forward(self, state: Tensor, embedded: Embedded, exchange: LeaderExchange | None) -> Tensor:
        """[batch, node, hidden] → [batch, horizon, node, target, quantile]."""
        parts = [state.transpose(0, 1), *embedded.context]
        dtype = embedded.patches.dtype
        hidden = self.widen(torch.cat([part.to(dtype) for part in parts], dim=-1)).relu_()
        if exchange:
            hidden = hidden + self.update(exchange(self.message(hidden)).transpose(1, 2).flatten(2))
        inner = self.inner(hidden).relu_()
        if self.training and self.dropout:  # one mask for all nodes, since drawing is slower than the products
            inner = inner * nn.functional.dropout(torch.ones_like(inner[0]), self.dropout)
        outputs = self.changes(hidden + self.outer(inner)).to(embedded.anchor.dtype)
        outputs = outputs.flatten(0, 1).T.contiguous().view(*self.shape, *hidden.shape[:2])
        changes, gates = outputs.split([len(outputs) - len(embedded.residuals), len(embedded.residuals)])
        shared = torch.addcmul(embedded.anchor, (gates.clamp(-1, 1) * embedded.residuals).sum(dim=0), embedded.scale)
        return (shared + changes * embedded.scale).permute(4, 1, 3, 2, 0)
