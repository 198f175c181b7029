"""Turn a window of readings into what every backbone and the head start from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from stforecast.models.batch import Inputs, Sizes

NODE_CHANNELS = 16


class Embedded(NamedTuple):
    patches: Tensor  # [batch, steps, node, channels], for the backbone
    context: Tensor  # [batch, node, context_channels], for the head
    anchor: Tensor  # [batch, node, target]: the level that forecasts are changes from
    last: Tensor  # [batch, node, target]: where a recurrent decoder starts


class RichEmbedding(nn.Module):
    """Cuts the history into a few patches, so that the recurrence is short however long the history is."""

    def __init__(self, sizes: Sizes, hidden: int, patches: int) -> None:
        super().__init__()
        self.sizes = sizes
        self.patch_steps = math.ceil(sizes.history / patches)
        self.steps, self.channels = math.ceil(sizes.history / self.patch_steps), hidden
        self.ahead_channels = sizes.targets + sizes.calendar
        self.node = nn.Parameter(0.1 * torch.randn(sizes.nodes, NODE_CHANNELS))
        self.from_readings = nn.Linear(self.patch_steps * (3 * sizes.variables + sizes.targets), hidden)
        self.from_calendar = nn.Linear(sizes.calendar, hidden, bias=False)
        self.from_node = nn.Linear(NODE_CHANNELS, hidden, bias=False)
        self.context_channels = NODE_CHANNELS + sizes.calendar + sizes.targets * (2 + sizes.history + sizes.horizon)

    def forward(self, inputs: Inputs) -> Embedded:
        history, targets = self.sizes.history, self.sizes.targets
        # Time goes last, so that cutting patches and flattening windows are cheap.
        readings, usual = inputs.readings.permute(0, 2, 3, 1).contiguous(), inputs.usual.permute(0, 2, 3, 1)
        observed = (~readings.isnan()).to(readings.dtype)
        readings = readings.nan_to_num()
        recency, latest = (observed * torch.arange(1, history + 1, device=readings.device)).max(dim=-1, keepdim=True)
        last = readings.gather(-1, latest)
        change = (readings - last) * observed
        # A node without any reading starts from its usual value, and its neighbours must tell the rest.
        anchor = torch.where(recency[:, :, :targets] > 0, last[:, :, :targets], usual[..., history - 1 : history])
        usual = usual - anchor

        steps = torch.cat([readings, change, observed, usual[..., :history]], dim=2)
        steps = pad(steps, (-history % self.patch_steps, 0)).unflatten(-1, (-1, self.patch_steps))
        patch_ends = inputs.calendar[:, (history - 1) % self.patch_steps : history : self.patch_steps]
        patches = self.from_readings(steps.permute(0, 3, 1, 2, 4).flatten(3))
        patches = patches + self.from_calendar(patch_ends)[:, :, None] + self.from_node(self.node)

        window = torch.cat(
            [anchor, recency[:, :, :targets] / history, change[:, :, :targets], usual[..., history:]], -1
        )
        batch, nodes = readings.shape[:2]
        clock = inputs.calendar[:, history - 1, None].expand(-1, nodes, -1)
        context = torch.cat([self.node.expand(batch, -1, -1), clock, window.flatten(2)], dim=-1)
        return Embedded(patches, context, anchor.squeeze(-1), anchor.squeeze(-1))

    def ahead(self, inputs: Inputs, anchor: Tensor) -> Tensor:
        """What is known of each lead: [batch, horizon, node, ahead_channels]."""
        clock = inputs.calendar[:, self.sizes.history :, None].expand(-1, -1, self.sizes.nodes, -1)
        return torch.cat([inputs.usual[:, self.sizes.history :] - anchor[:, None], clock], dim=-1)


class PlainEmbedding(nn.Module):
    """The published models' input: the scaled readings, step by step, with a gap as the mean."""

    context_channels = ahead_channels = 0

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.steps, self.channels = sizes, sizes.history, sizes.variables

    def forward(self, inputs: Inputs) -> Embedded:
        readings = inputs.readings.nan_to_num()
        last = readings[:, -1, :, : self.sizes.targets]
        return Embedded(readings, last[..., :0], torch.zeros_like(last), last)

    def ahead(self, inputs: Inputs, anchor: Tensor) -> Tensor:
        return inputs.usual[:, self.sizes.history :, :, :0]
