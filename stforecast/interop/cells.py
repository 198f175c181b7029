"""PyG Temporal's own cells, behind the interface of our recurrent layers."""

import torch
from torch import Tensor, nn

from stforecast.interop.pygt import import_pygt
from stforecast.nn import ChebGraph
from stforecast.nn.cells import State


class PygtRecurrence(nn.Module):
    def __init__(self, cell: str, in_channels: int, hidden: int, cheb_terms: int, layers: int) -> None:
        super().__init__()
        library = import_pygt()
        # TGCN2 is its TGCN with a batch axis. It ignores its third argument.
        kind = {"gconv-lstm": library.GConvLSTM, "gconv-gru": library.GConvGRU, "tgcn": library.TGCN2}[cell]
        self.cells = nn.ModuleList(kind(width, hidden, cheb_terms) for width in [in_channels] + [hidden] * (layers - 1))
        self.hidden, self.parts = hidden, 2 if cell == "gconv-lstm" else 1

    def forward(self, x: Tensor, graph: ChebGraph, state: State | None = None) -> tuple[Tensor, State]:
        """[batch, time, node, in_channels] → [batch, time, node, hidden], and the last state."""
        # Its own zero state lacks the batch axis.
        parts = list(state or [x.new_zeros(len(x), graph.num_nodes, self.hidden)] * self.parts * len(self.cells))
        outputs = []
        for signal in x.unbind(dim=1):
            for index, cell in enumerate(self.cells):
                own = slice(index * self.parts, (index + 1) * self.parts)
                result = cell(signal, graph.edge_index, graph.edge_weight, *parts[own])
                parts[own] = result if isinstance(result, tuple) else [result]
                signal = parts[own.start]
            outputs.append(signal)
        return torch.stack(outputs, dim=1), tuple(parts)
