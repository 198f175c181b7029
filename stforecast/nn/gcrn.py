"""The graph convolutional recurrent network (Seo, Defferrard, Vandergheynst and Bresson, 2016)."""

from functools import partial

import torch
from torch import Tensor, nn

from stforecast.nn.cells import CELLS, State
from stforecast.nn.chebyshev import ChebGraph


class GCRN(nn.Module):
    """Model 2: a recurrent cell whose every matrix product is a Chebyshev convolution."""

    def __init__(self, in_channels: int, hidden: int, cheb_terms: int, cell: str = "lstm") -> None:
        super().__init__()
        if cell not in CELLS:
            raise ValueError(f"cell must be one of {', '.join(CELLS)}, not {cell!r}")
        self.cheb_terms = cheb_terms
        self.cell = CELLS[cell](cheb_terms * in_channels, hidden, cheb_terms)

    def forward(self, x: Tensor, graph: ChebGraph, state: State | None = None) -> tuple[Tensor, State]:
        """x [batch, time, node, in_channels] → outputs [batch, time, node, hidden], and the last state.

        A state is (h, c) for the LSTM and (h,) otherwise, each [batch, node, hidden]. None starts from zero.
        """
        if x.dim() != 4 or x.shape[2] != graph.num_nodes or not x.shape[1]:
            raise ValueError(f"x must be [batch, time, {graph.num_nodes} nodes, channels], not {list(x.shape)}")
        current = None if state is None else _swap_batch_and_node(state)
        outputs = []
        basis = partial(graph.chebyshev, terms=self.cheb_terms)
        for x_terms in zip(*(term.unbind(dim=1) for term in basis(x.permute(2, 1, 0, 3).contiguous())), strict=True):
            current = self.cell(x_terms, current, basis)
            outputs.append(current[0])
        assert current is not None
        return torch.stack(outputs).permute(2, 0, 1, 3), _swap_batch_and_node(current)


def _swap_batch_and_node(state: State) -> State:
    return tuple(part.transpose(0, 1) for part in state)
