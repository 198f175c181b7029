"""Attention over each node's leaders, with weights that start from their correlations and are learnt from there."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from stforecast.graphs.leaders import Leaders

_SHARPNESS = (2.0, 8.0)  # powers of the correlations: each predictor has a head for all, and one for the strongest
_WEAKEST = 0.01
PACE = 5  # lone parameters have far to go at a learning rate that suits a network
_MOST_DENSE_NODES = 256

Aggregate = Callable[[Tensor], Tensor]  # [member, channel, row] → [member, head × channel, row]


class LeaderExchange(nn.Module):
    leaders: Tensor  # [node, leader]
    prior: Tensor  # [node, head, leader]

    def __init__(self, leaders: Leaders, members: int) -> None:
        super().__init__()
        strengths = (torch.from_numpy(leaders.strengths) + _WEAKEST).log()
        # Kept with the weights: a run that resumes on another processor may rank near ties otherwise.
        self.register_buffer("leaders", torch.tensor(leaders.nodes))
        self.register_buffer("prior", torch.cat([power * strengths for power in _SHARPNESS], dim=1))
        self.shifts = nn.Parameter(torch.zeros(members, *self.prior.shape))
        self.heads = self.prior.shape[1]

    def forward(self) -> Aggregate:
        """What takes the weighted means over each node's leaders."""
        weights = self.prior.add(self.shifts, alpha=PACE).softmax(dim=-1)
        members, nodes, heads, _ = weights.shape
        if nodes > _MOST_DENSE_NODES:
            return partial(_gathered, weights, self.leaders)
        matrices = weights.new_zeros(members, nodes, heads, nodes)
        matrices = matrices.scatter_add(3, self.leaders[:, None].expand_as(weights), weights)
        return partial(_multiplied, matrices.permute(0, 2, 3, 1).flatten(0, 1))


def _multiplied(matrices: Tensor, x: Tensor) -> Tensor:
    """By `matrices` [member × head, leader, node]."""
    copies = x.view(len(x), 1, -1, matrices.shape[-1]).expand(-1, len(matrices) // len(x), -1, -1)
    return torch.bmm(copies.flatten(0, 1), matrices).view(len(x), -1, x.shape[-1])


def _gathered(weights: Tensor, leaders: Tensor, x: Tensor) -> Tensor:
    """By `weights` [member, node, head, leader], at a cost that is linear in the nodes."""
    members, nodes = weights.shape[:2]
    with torch.autocast(x.device.type, enabled=False):  # in bf16 the gradient is slower to scatter
        by_node = x.view(members, -1, nodes).mT.to(weights.dtype).contiguous()
        means = weights @ by_node.index_select(1, leaders.flatten()).unflatten(1, leaders.shape)
    return means.flatten(2).mT.reshape(members, -1, x.shape[-1])
