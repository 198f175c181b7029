"""The network that fills gaps, and its Task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stforecast.config.settings import ModelSettings
from stforecast.errors import InputError
from stforecast.imputation.estimates import INPUTS, RIVALS
from stforecast.models.layers import OutputLayer
from stforecast.nn import GCRN, ChebGraph
from stforecast.training.task import Step, Task

_LAYERS = {f"gcrn2-{cell}": cell for cell in ("gru", "lstm", "rnn")}
_FIRST_REACH = 2.0  # mean absolute errors: about the 95th percentile of a normal one
_GATE_PACE = 0.3
_ROWS_AT_ONCE = 128


class FillBatch(NamedTuple):
    """Windows of one channel each, and the places in them that are asked for."""

    inputs: Tensor  # [window, time, node, INPUTS]
    calendar: Tensor  # [window, time, channel]
    channels: Tensor  # [window]
    asked: Tensor  # [3, value]: window, time and node
    targets: Tensor  # [value]: the hidden readings' distances from the base, in their series' scales
    weights: Tensor  # [value]: what an error of one such scale costs


class _Output(nn.Linear, OutputLayer):
    pass


class FillNetwork(nn.Module):
    """A GCRN forwards in time and another backwards, and a head that weighs and corrects the simple estimates."""

    statics: Tensor

    def __init__(
        self, settings: ModelSettings, graph: ChebGraph, channels: int, calendar: int, statics: np.ndarray
    ) -> None:
        super().__init__()
        if settings.name not in _LAYERS:
            raise InputError(f"fill cannot use {settings.name}. Set model.name to one of {', '.join(_LAYERS)}.")
        hidden, cell = settings.hidden, _LAYERS[settings.name]
        self.graph = graph
        self.register_buffer("statics", torch.from_numpy(statics), persistent=False)
        self.of_series = nn.Parameter(torch.zeros(channels, graph.num_nodes, hidden))
        self.of_channel = nn.Parameter(torch.zeros(channels, 1, hidden))
        self.of_statics = nn.Parameter(torch.zeros(statics.shape[1], hidden))
        self.of_inputs, self.of_calendar = nn.Linear(INPUTS, hidden), nn.Linear(calendar, hidden)
        self.forwards, self.backwards = (
            GCRN(hidden, hidden, settings.cheb_terms, cell, settings.peepholes and cell == "lstm", settings.layers)
            for _ in range(2)
        )
        self.head = nn.Sequential(
            nn.Linear(4 * hidden + INPUTS, settings.head),
            nn.SiLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(settings.head, settings.head),
            nn.SiLU(),
        )
        self.output = _Output(settings.head, len(RIVALS) + 3)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: FillBatch) -> Tensor:
        """The band's lower edge, the median and the upper edge [3, value], measured like the batch's targets."""
        count = batch.asked.shape[1]
        # In bf16 the CPU compiles and keeps a matrix product for each shape, so the head gets only a few.
        window, time, node = nn.functional.pad(batch.asked, (0, -count % _ROWS_AT_ONCE))
        inputs = batch.inputs.float()
        squashed = inputs * (1 + inputs.abs() / 2).rsqrt()
        series = (self.of_series + self.of_channel + self.statics @ self.of_statics)[batch.channels]
        x = nn.functional.silu(
            self.of_inputs(squashed) + self.of_calendar(batch.calendar)[:, :, None] + series[:, None]
        )
        earlier, later = self.forwards(x, self.graph)[0], self.backwards(x.flip(1), self.graph)[0]
        parts = [part[window, time, node] for part in (x, earlier, squashed)]
        parts += [later[window, x.shape[1] - 1 - time, node], series[window, node]]
        outputs = self.output(self.head(torch.cat(parts, dim=1))).float()
        gates, shift, reaches = outputs.split([len(RIVALS), 1, 2], dim=1)
        below, above = _FIRST_REACH * reaches.clamp(-12, 6).exp().T
        rivals = inputs[window, time, node, : len(RIVALS)]
        size = (below + above).detach() / (2 * _FIRST_REACH)
        median = _GATE_PACE * (gates * rivals).sum(dim=1) + shift[:, 0] * size
        return torch.stack([median.detach() - below, median, median.detach() + above])[:, :count]


class FillTask(Task):
    """Pinball loss over the hidden readings."""

    levels: Tensor
    shares: Tensor

    def __init__(self, network: FillNetwork, levels: Sequence[float], median_weight: float) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("levels", torch.tensor([[levels[0]], [0.5], [levels[1]]]), persistent=False)
        self.register_buffer("shares", torch.tensor([[1], [median_weight], [1]]) / (2 + median_weight), False)

    def step(self, batch: FillBatch) -> Step:
        errors = batch.targets - self.network(batch)
        pinball = (errors * (self.levels - (errors < 0).float()) * self.shares * batch.weights).sum()
        count, sizes = pinball.new_tensor(len(batch.targets)), (batch.targets.abs() * batch.weights).sum()
        relative = ((errors[1].detach().abs() * batch.weights).sum(), sizes)
        return Step(pinball / count.clamp(min=1), {"loss": (pinball.detach(), count), "mae_ratio": relative})
