"""Move a trained PyG Temporal cell's weights to our layer."""

import math
from typing import Any

import torch
from torch import Tensor

from stforecast.nn import GCRN, ChebGraph
from stforecast.nn.cells import State

# Our gates, and the letters that PyG Temporal gives them, in our order.
_GATES = {"GConvLSTM": {"gates": "ifco"}, "GConvGRU": {"gates": "zr", "candidate": "h"}}


class ConvertedGCRN(GCRN):
    """A GCRN that refuses any graph on which PyG Temporal would have given another answer."""

    lambda_max: float

    def forward(self, x: Tensor, graph: ChebGraph, state: State | None = None) -> tuple[Tensor, State]:
        if self.cheb_terms > 1 and not graph.was_symmetric:
            raise ValueError(
                "This graph has one-way, unequal or repeated edges. PyG Temporal takes them as they are, and ChebGraph "
                "makes them symmetric, so these weights would give another answer. Train on a symmetric graph."
            )
        if self.cheb_terms > 1 and not math.isclose(graph.lambda_max, self.lambda_max, rel_tol=1e-6):
            raise ValueError(
                f"These weights were trained with lambda_max={self.lambda_max}, but the graph has "
                f"{graph.lambda_max:.6g}. Build it as ChebGraph(..., lambda_max={self.lambda_max})."
            )
        return super().forward(x, graph, state)


def layer_from_pygt(cell: Any, lambda_max: float = 2.0) -> GCRN:
    """A GCRN that computes the same as a GConvLSTM or GConvGRU. `lambda_max` is what the cell was called with."""
    kind = next((base.__name__ for base in type(cell).__mro__ if base.__name__ in _GATES), None)
    if kind is None:
        raise TypeError(f"only a GConvLSTM or a GConvGRU can be converted, not a {type(cell).__name__}")
    if cell.normalization != "sym" and cell.K > 1:
        raise ValueError(f"our Laplacian is the symmetric one, but this cell has normalization={cell.normalization!r}")
    is_lstm, like = kind == "GConvLSTM", next(cell.parameters())
    layer = ConvertedGCRN(cell.in_channels, cell.out_channels, cell.K, "lstm" if is_lstm else "gru", peepholes=is_lstm)
    layer.lambda_max = lambda_max

    weights: dict[str, Tensor] = {}
    for name, letters in _GATES[kind].items():
        rows, biases = [], []
        for letter in letters:
            convolutions = [getattr(cell, f"conv_{source}_{letter}") for source in "xh"]
            rows.append(torch.cat([term.weight for convolution in convolutions for term in convolution.lins], dim=1))
            # Each of its LSTM gates has three biases, which only ever act as their sum.
            summands = [*(convolution.bias for convolution in convolutions), getattr(cell, f"b_{letter}", None)]
            biases.append(
                sum((bias.flatten() for bias in summands if bias is not None), like.new_zeros(cell.out_channels))
            )
        weights |= {f"cells.0.{name}.linear.weight": torch.cat(rows), f"cells.0.{name}.linear.bias": torch.cat(biases)}
    if is_lstm:
        weights["cells.0.peepholes"] = torch.cat([cell.w_c_i, cell.w_c_f, cell.w_c_o])
    layer.to(like).load_state_dict(weights)
    return layer
