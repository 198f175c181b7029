"""Attention over each node's leaders, with weights that start from their correlations and are learnt from there."""

import torch
from torch import Tensor, nn

from stforecast.graphs.leaders import Leaders

_SHARPNESS = (2.0, 8.0)  # powers of the correlations: each predictor has a head for all, and one for the strongest
_WEAKEST = 0.01
_PACE = 5  # lone parameters have far to go at a learning rate that suits a network


class LeaderExchange(nn.Module):
    leaders: Tensor
    prior: Tensor

    def __init__(self, leaders: Leaders) -> None:
        super().__init__()
        strengths = (torch.from_numpy(leaders.strengths) + _WEAKEST).log()
        # Kept with the weights: a run that resumes on another processor may rank near ties otherwise.
        self.register_buffer("leaders", torch.tensor(leaders.nodes))
        self.register_buffer("prior", torch.cat([power * strengths for power in _SHARPNESS], dim=1))
        self.shifts = nn.Parameter(torch.zeros_like(self.prior))
        self.heads = self.prior.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        """[node, ...] → [node, head, ...]: weighted means over the node's leaders."""
        weights = (self.prior + _PACE * self.shifts).softmax(dim=-1)
        # Not in bf16: it would blur small differences of large levels, and its gradient is slower to scatter.
        with torch.autocast(x.device.type, enabled=False):
            gathered = x.flatten(1).to(weights.dtype).index_select(0, self.leaders.flatten())
            return torch.bmm(weights, gathered.view(*self.leaders.shape, -1)).view(len(x), self.heads, *x.shape[1:])
