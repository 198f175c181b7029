"""The gate arithmetic of recurrent cells, over any linear operator.

A cell gets the input's share of its gates ready made, W_x * x + b, because that is computed for all steps at once.
A state of None is the zero state, whose products are skipped.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

# (in_channels, out_channels) → a module without bias, called as module(h, graph)
OperatorFactory = Callable[[int, int], nn.Module]


class Cell(nn.Module):
    gates: ClassVar[int]


class LSTMCell(Cell):
    gates = 4

    def __init__(self, hidden: int, operator: OperatorFactory) -> None:
        super().__init__()
        self.from_hidden = operator(hidden, 4 * hidden)

    def forward(self, from_input: Tensor, state: tuple[Tensor, ...] | None, graph: Any) -> tuple[Tensor, ...]:
        gates = from_input if state is None else from_input + self.from_hidden(state[0], graph)
        i, f, candidate, o = gates.chunk(4, dim=-1)
        c = i.sigmoid() * candidate.tanh()
        if state is not None:
            c = torch.addcmul(c, f.sigmoid(), state[1])
        return o.sigmoid() * c.tanh(), c


class GRUCell(Cell):
    gates = 3

    def __init__(self, hidden: int, operator: OperatorFactory) -> None:
        super().__init__()
        self.hidden = hidden
        self.from_hidden = operator(hidden, 2 * hidden)
        self.from_reset = operator(hidden, hidden)  # its input, r ⊙ h, has to wait for the gates

    def forward(self, from_input: Tensor, state: tuple[Tensor, ...] | None, graph: Any) -> tuple[Tensor, ...]:
        gates, candidate = from_input.split([2 * self.hidden, self.hidden], dim=-1)
        if state is None:
            return ((1 - gates[..., : self.hidden].sigmoid()) * candidate.tanh(),)
        (h,) = state
        z, r = (gates + self.from_hidden(h, graph)).sigmoid().chunk(2, dim=-1)
        candidate = (candidate + self.from_reset(r * h, graph)).tanh()
        return (torch.addcmul(candidate, z, h - candidate),)  # z ⊙ h + (1 − z) ⊙ candidate


class RNNCell(Cell):
    gates = 1

    def __init__(self, hidden: int, operator: OperatorFactory) -> None:
        super().__init__()
        self.from_hidden = operator(hidden, hidden)

    def forward(self, from_input: Tensor, state: tuple[Tensor, ...] | None, graph: Any) -> tuple[Tensor, ...]:
        return ((from_input if state is None else from_input + self.from_hidden(state[0], graph)).tanh(),)


CELLS: dict[str, type[LSTMCell | GRUCell | RNNCell]] = {"lstm": LSTMCell, "gru": GRUCell, "rnn": RNNCell}
