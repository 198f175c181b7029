"""The gate arithmetic of recurrent cells, written once for any linear operator.

An operator is a basis, such as the Chebyshev terms T_k(L̃) h, followed by one matrix product for all gates. The
input arrives with its basis applied, because that is done for all steps at once.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

Basis = Callable[[Tensor], Sequence[Tensor]]
State = tuple[Tensor, ...]  # (h, c) for the LSTM, and (h,) otherwise


class Gates(nn.Module):
    """W_x * x + W_h * h + b. The weight's columns are the terms of x, and then the terms of h."""

    def __init__(self, input_width: int, hidden_width: int, out_channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(input_width + hidden_width, out_channels)

    def forward(self, x: Sequence[Tensor], h: Tensor | None, basis: Basis) -> Tensor:
        """An `h` of None is zero, and its products are skipped."""
        terms = torch.cat([*x, *(() if h is None else basis(h))], dim=-1)
        weight = self.linear.weight[:, : terms.shape[-1]] if h is None else self.linear.weight
        return nn.functional.linear(terms, weight, self.linear.bias)


class LSTMCell(nn.Module):
    def __init__(self, input_width: int, hidden: int, terms: int) -> None:
        super().__init__()
        self.gates = Gates(input_width, terms * hidden, 4 * hidden)

    def forward(self, x: Sequence[Tensor], state: State | None, basis: Basis) -> State:
        h, c = state or (None, None)
        i, f, candidate, o = self.gates(x, h, basis).chunk(4, dim=-1)
        written = i.sigmoid() * _tanh(candidate)
        c = written if c is None else torch.addcmul(written, f.sigmoid(), c)
        return o.sigmoid() * c.tanh(), c


class GRUCell(nn.Module):
    def __init__(self, input_width: int, hidden: int, terms: int) -> None:
        super().__init__()
        self.gates = Gates(input_width, terms * hidden, 2 * hidden)
        self.candidate = Gates(input_width, terms * hidden, hidden)  # its input, r ⊙ h, has to wait for the gates

    def forward(self, x: Sequence[Tensor], state: State | None, basis: Basis) -> State:
        (h,) = state or (None,)
        z, r = self.gates(x, h, basis).sigmoid().chunk(2, dim=-1)
        candidate = self.candidate(x, None if h is None else r * h, basis).tanh()
        return (torch.addcmul(candidate, z, -candidate if h is None else h - candidate),)  # z ⊙ h + (1 − z) ⊙ candidate


class RNNCell(nn.Module):
    def __init__(self, input_width: int, hidden: int, terms: int) -> None:
        super().__init__()
        self.gates = Gates(input_width, terms * hidden, hidden)

    def forward(self, x: Sequence[Tensor], state: State | None, basis: Basis) -> State:
        return (self.gates(x, state[0] if state else None, basis).tanh(),)


def _tanh(gate: Tensor) -> Tensor:
    # torch's CPU tanh is slower on a slice than a copy and a contiguous tanh together.
    return gate.contiguous().tanh()


CELLS: dict[str, type[LSTMCell | GRUCell | RNNCell]] = {"lstm": LSTMCell, "gru": GRUCell, "rnn": RNNCell}
