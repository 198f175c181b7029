"""The linear layers of an ensemble, whose members run as one batch.

Their tensors are [member, channel, row]. A row is a node in a window: with the many rows last, all is vectorised.
"""

import torch
from torch import Tensor, nn


class OutputLayer:
    """Marks a network's last layer, which Muon leaves to AdamW."""


class StackedLinear(nn.Module):
    """An nn.Linear for each member."""

    def __init__(self, members: int, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__()
        bound = max(in_channels, 1) ** -0.5
        self.weight = nn.Parameter(torch.empty(members, out_channels, in_channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, out_channels, 1).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        """[member, in, row], or [in, row] where the members share it → [member, out, row]."""
        if x.dim() == 3:
            return torch.bmm(self.weight, x) if self.bias is None else torch.baddbmm(self.bias, self.weight, x)
        weight = self.weight.flatten(0, 1)
        product = torch.mm(weight, x) if self.bias is None else torch.addmm(self.bias.flatten(0, 1), weight, x)
        return product.view(*self.weight.shape[:2], -1)


class StackedOutput(StackedLinear, OutputLayer):
    """A last layer that starts at zero."""

    def __init__(self, members: int, in_channels: int, out_channels: int) -> None:
        super().__init__(members, in_channels, out_channels)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
