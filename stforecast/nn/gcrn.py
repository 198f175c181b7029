"""Graph convolutional recurrent networks (Seo, Defferrard, Vandergheynst and Bresson, 2016).

Each takes x [batch, time, node, in_channels] and an optional state, and returns its outputs and its last state. A
state is (h, c) for the LSTM and (h,) otherwise, repeated for each layer. None starts from zero.
"""

from torch import Tensor, nn

from stforecast.nn.bases import pointwise_basis
from stforecast.nn.cells import CellStack, State
from stforecast.nn.filters import ChebConv
from stforecast.nn.graphs import ChebGraph
from stforecast.nn.ungraphed import FCLSTM


class GCRN(nn.Module):
    """Model 2: a recurrent cell whose every matrix product is a Chebyshev convolution."""

    def __init__(
        self,
        in_channels: int,
        hidden: int,
        cheb_terms: int,
        cell: str = "lstm",
        peepholes: bool = False,
        layers: int = 1,
    ) -> None:
        super().__init__()
        self.cheb_terms = cheb_terms
        self.cells = CellStack(cell, in_channels, hidden, cheb_terms, layers, (hidden,) if peepholes else None)

    def forward(self, x: Tensor, graph: ChebGraph, state: State | None = None) -> tuple[Tensor, State]:
        """Outputs are [batch, time, node, hidden], and each part of a state is [batch, node, hidden]."""
        return self.cells.by_node(_checked(x, graph), graph.basis(self.cheb_terms), state)


class GCRN1(nn.Module):
    """Model 1: one Chebyshev convolution of the input, then an ordinary cell with a state for each node."""

    def __init__(
        self,
        in_channels: int,
        hidden: int,
        cheb_terms: int,
        cell: str = "lstm",
        peepholes: bool = False,
        layers: int = 1,
        num_nodes: int | None = None,
    ) -> None:
        super().__init__()
        if peepholes and num_nodes is None:
            raise ValueError("Model 1 has peepholes for each node, so it needs num_nodes")
        self.convolution = ChebConv(in_channels, in_channels, cheb_terms, bias=False)
        shape = (num_nodes, 1, hidden) if peepholes and num_nodes else None
        self.cells = CellStack(cell, in_channels, hidden, 1, layers, shape)

    def forward(self, x: Tensor, graph: ChebGraph, state: State | None = None) -> tuple[Tensor, State]:
        """Shapes are those of Model 2."""
        return self.cells.by_node(_convolved(self.convolution, x, graph), pointwise_basis(graph.num_nodes), state)


class FlatGCRN1(nn.Module):
    """Model 1 as its authors revised it: the convolved input, as one vector, feeds one ordinary cell."""

    def __init__(
        self,
        num_nodes: int,
        in_channels: int,
        hidden: int,
        cheb_terms: int,
        cell: str = "lstm",
        peepholes: bool = False,
        layers: int = 1,
    ) -> None:
        super().__init__()
        self.convolution = ChebConv(in_channels, in_channels, cheb_terms, bias=False)
        self.flat = FCLSTM(num_nodes, in_channels, hidden, cell, peepholes, layers)

    def forward(self, x: Tensor, graph: ChebGraph, state: State | None = None) -> tuple[Tensor, State]:
        """Outputs are [batch, time, hidden], and each part of a state is [batch, hidden]."""
        return self.flat(_convolved(self.convolution, x, graph), state)


def _checked(x: Tensor, graph: ChebGraph) -> Tensor:
    if x.dim() != 4 or x.shape[2] != graph.num_nodes or not x.shape[1]:
        raise ValueError(f"x must be [batch, time, {graph.num_nodes} nodes, channels], not {list(x.shape)}")
    return x


def _convolved(convolution: ChebConv, x: Tensor, graph: ChebGraph) -> Tensor:
    return convolution(_checked(x, graph).transpose(0, 2).contiguous(), graph).transpose(0, 2)
