"""The paper's decoder: a second recurrent network, started from the encoder's state and fed its own forecasts."""

import torch
from torch import Tensor, nn

from stforecast.models.batch import Sizes
from stforecast.models.layers import OutputLayer
from stforecast.models.recurrent import RecurrentBackbone
from stforecast.nn.cells import State


class ReadOut(nn.Linear, OutputLayer):
    """The decoder's last layer."""


class RecurrentDecoder(nn.Module):
    def __init__(self, recurrence: RecurrentBackbone, sizes: Sizes, hidden: int, median: int) -> None:
        super().__init__()
        self.recurrence, self.median = recurrence, median
        self.shape = (sizes.targets, sizes.quantiles)
        self.read_out = ReadOut(hidden, sizes.targets * sizes.quantiles)

    def forward(self, state: State, previous: Tensor, ahead: Tensor, teacher: Tensor | None) -> Tensor:
        """Quantiles [batch, horizon, node, target, quantile].

        `previous` [batch, node, target] is fed first, and `ahead` [batch, horizon, node, channel] is what is known of
        each lead. Where `teacher` [batch, horizon, node, target] is not NaN, it is fed in place of the forecast.
        """
        leads = []
        for lead, known in enumerate(ahead.unbind(dim=1)):
            output, state = self.recurrence.run(torch.cat([previous, known], dim=-1)[:, None], state)
            leads.append(self.read_out(output).unflatten(-1, self.shape))
            previous = leads[-1][..., self.median]
            if teacher is not None:
                previous = torch.where(teacher[:, lead].isnan(), previous, teacher[:, lead])
        return torch.stack(leads, dim=1)
