"""The graph convolutional recurrent network (Seo, Defferrard, Vandergheynst and Bresson, 2016)."""

from functools import partial

import torch
from torch import Tensor, nn

from stforecast.nn.cells import CELLS
from stforecast.nn.chebyshev import ChebConv, ChebGraph


class GCRN(nn.Module):
    """Model 2: a recurrent cell whose every matrix product is a Chebyshev convolution."""

    def __init__(self, in_channels: int, hidden: int, cheb_terms: int, cell: str = "lstm") -> None:
        super().__init__()
        if cell not in CELLS:
            raise ValueError(f"cell must be one of {', '.join(CELLS)}, not {cell!r}")
        self.from_input = ChebConv(in_channels, CELLS[cell].gates * hidden, cheb_terms)
        self.cell = CELLS[cell](hidden, partial(ChebConv, cheb_terms=cheb_terms, bias=False))

    def forward(
        self, x: Tensor, graph: ChebGraph, state: tuple[Tensor, ...] | None = None
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """x [batch, time, node, in_channels] → outputs [batch, time, node, hidden], and the last state.

        A state is (h, c) for the LSTM and (h,) otherwise, each [batch, node, hidden]. None starts from zero.
        """
        if x.dim() != 4 or x.shape[2] != graph.num_nodes or not x.shape[1]:
            raise ValueError(f"x must be [batch, time, {graph.num_nodes} nodes, channels], not {list(x.shape)}")
        current = None if state is None else _swap_batch_and_node(state)
        outputs = []
        for from_input in self.from_input(x.permute(2, 1, 0, 3).contiguous(), graph).unbind(dim=1):
            current = self.cell(from_input, current, graph)
            outputs.append(current[0])
        assert current is not None
        return torch.stack(outputs).permute(2, 0, 1, 3), _swap_batch_and_node(current)


def _swap_batch_and_node(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(part.transpose(0, 1) for part in state)
