"""The forecasts that a model has to beat. Each is [batch, horizon, node, target]."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from stforecast.models.batch import Inputs, Prediction, Sizes

_MARGIN_PACE = 10  # lone parameters have far to go at a learning rate that suits a network


def seasonal(inputs: Inputs) -> Tensor:
    return inputs.usual[:, inputs.readings.shape[1] :, 0]


def persistence(inputs: Inputs) -> Tensor:
    """A node that has never had a reading gets its usual value."""
    last = inputs.last[:, None]
    return torch.where(last.isnan(), seasonal(inputs), last)


BASELINES: dict[str, Callable[[Inputs], Tensor]] = {"persistence": persistence, "seasonal": seasonal}


class BaselineNetwork(nn.Module):
    """A baseline as a forecaster. Its median is fixed, and only the bands around it are learnt."""

    sides: Tensor

    def __init__(self, name: str, sizes: Sizes, quantiles: Sequence[float]) -> None:
        super().__init__()
        self.median = BASELINES[name]
        self.log_margins = nn.Parameter(torch.zeros(sizes.horizon, 1, sizes.targets, sizes.quantiles))
        self.register_buffer("sides", (torch.tensor(quantiles) - 0.5).sign(), persistent=False)

    def forward(self, inputs: Inputs, teacher: Tensor | None = None) -> Prediction:
        margins = self.sides * (_MARGIN_PACE * self.log_margins).exp()
        return Prediction(self.median(inputs)[None, ..., None] + margins)
