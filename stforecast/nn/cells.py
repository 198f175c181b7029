"""The gate arithmetic of recurrent cells, written once for any linear operator.

An operator is a basis followed by one matrix product for all gates. The basis is h itself for a dense cell, the terms
T_k(L̃) h for a Chebyshev one, and the shifted copies of h for a 2-D convolution.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stforecast.nn.bases import Basis
from stforecast.nn.products import is_eager

State = tuple[Tensor, ...]  # (h, c) for the LSTM, and (h,) otherwise

_ALIGNMENT = 8  # matrix products are slower at odd widths
_MOST_CHANNELS_TO_FUSE = 4096  # wider kernels are slow to compile, and the products are all the time
_FEWEST_TO_COMPILE = 1_000_000  # values of h. Without gradients, fewer is a one-off forecast that would not repay it


def lstm(i: Tensor, f: Tensor, candidate: Tensor, o: Tensor, h: Tensor, c: Tensor, *peepholes: Tensor) -> State:
    if peepholes:
        i, f = i.addcmul(peepholes[0], c), f.addcmul(peepholes[1], c)
    c = (f.sigmoid() * c).addcmul(i.sigmoid(), candidate.tanh())
    if peepholes:
        o = o.addcmul(peepholes[2], c)
    return o.sigmoid() * c.tanh(), c


def gru_reset(z: Tensor, r: Tensor, h: Tensor) -> State:
    return (r.sigmoid() * h,)


def gru(z: Tensor, r: Tensor, candidate: Tensor, h: Tensor) -> State:
    """z ⊙ h + (1 − z) ⊙ candidate."""
    candidate = candidate.tanh()
    return (candidate.addcmul(z.sigmoid(), h - candidate),)


def rnn(candidate: Tensor, h: Tensor) -> State:
    return (candidate.tanh(),)


class Stage(NamedTuple):
    """One matrix product of a recurrent cell, and the equation that follows it.

    The product is of x and h, or of x and the earlier stage's result. The equation takes all gates so far, the state
    and any peepholes. The last stage's gives the new state.
    """

    name: str
    gates: int
    equation: Callable[..., Any]


CELLS = {
    "lstm": [Stage("gates", 4, lstm)],
    "gru": [Stage("gates", 2, gru_reset), Stage("candidate", 1, gru)],
    "rnn": [Stage("gates", 1, rnn)],
}


class Gates(nn.Module):
    """W_x * x + W_h * h + b. The weight's columns are the terms of x, and then the terms of h."""

    def __init__(self, in_channels: int, hidden: int, terms: int, gates: int) -> None:
        super().__init__()
        self.input_width = terms * in_channels
        self.linear = nn.Linear(terms * (in_channels + hidden), gates * hidden)

    def forward(self, x: Sequence[Tensor], h: Tensor | None, basis: Basis) -> Tensor:
        """The gates before their activations, from the terms of x. An `h` of None is zero, and is not multiplied."""
        terms = torch.cat([*x, *(() if h is None else basis.terms(h))], dim=-1)
        weight = self.linear.weight[:, : self.input_width] if h is None else self.linear.weight
        return nn.functional.linear(terms, weight, self.linear.bias)

    def with_bias_columns(self) -> Tensor:
        """[W_x, b, 0, W_h], for terms that have ones after those of x."""
        w_x, w_h = self.linear.weight.tensor_split([self.input_width], dim=1)
        bias = nn.functional.pad(self.linear.bias[:, None], (0, _ALIGNMENT - 1 - self.input_width % _ALIGNMENT))
        return torch.cat([w_x, bias, w_h], dim=1)


class Cell(nn.Module):
    """One layer of an LSTM, a GRU or a vanilla RNN, over any basis."""

    def __init__(self, kind: str, in_channels: int, hidden: int, terms: int, peepholes: Sequence[int] | None) -> None:
        """`peepholes` is the shape of each of w_ci, w_cf and w_co."""
        super().__init__()
        self.stages, self.hidden, self.parts = CELLS[kind], hidden, _state_parts(kind)
        for stage in self.stages:
            self.add_module(stage.name, Gates(in_channels, hidden, terms, stage.gates))
        self.peepholes = nn.Parameter(torch.zeros(3, *peepholes)) if peepholes else None

    def forward(self, x: Sequence[Tensor], state: State, basis: Basis) -> State:
        """One step, from the terms of x. An empty state is zero."""
        gates: list[Tensor] = []
        result, peepholes = state, () if self.peepholes is None else self.peepholes.unbind()
        for stage in self.stages:
            gates += getattr(self, stage.name)(x, result[0] if state else None, basis).chunk(stage.gates, dim=-1)
            result = stage.equation(*gates, *(state or [gates[0].new_zeros(())] * self.parts), *peepholes)
        return result

    def run_plain(self, x: Tensor, basis: Basis, state: State) -> list[Tensor]:
        """The outputs of a whole sequence, and then the last state, by ordinary torch operations."""
        outputs = []
        for x_terms in zip(*(term.unbind(dim=1) for term in basis.terms(x.contiguous())), strict=True):
            state = self(x_terms, state, basis)
            outputs.append(state[0])
        return [torch.stack(outputs, dim=1), *state]

    def can_fuse(self, x: Tensor, basis: Basis, state: State) -> bool:
        """Whether the compiled CPU kernels of `nn.fused` can run this call, and would be faster."""
        is_repaid = torch.is_grad_enabled() or x.shape[:-1].numel() * self.hidden >= _FEWEST_TO_COMPILE
        is_narrow = x.shape[-1] + self.hidden <= _MOST_CHANNELS_TO_FUSE
        if not (basis.hops and x.is_cpu and x.numel() and is_repaid and is_narrow and is_eager()):
            return False
        from stforecast.nn.fused.launch import openmp

        dtypes = {x.dtype, _computed_in(x), *(parameter.dtype for parameter in self.parameters())}
        keeps_precision = all(part.dtype == _computed_in(x) for part in state)
        return dtypes <= {torch.float32, torch.bfloat16} and keeps_precision and openmp() is not None

    def run_fused(self, x: Tensor, basis: Basis, state: State) -> list[Tensor]:
        from stforecast.nn.fused.sequence import run_fused
        from stforecast.nn.fused.workspace import Recipe

        assert basis.hops
        hops, all_gates = basis.hops(), [getattr(self, stage.name) for stage in self.stages]
        if any(gates.input_width != hops.count * x.shape[-1] for gates in all_gates):
            raise ValueError(f"the weights were not made for {hops.count} terms of {x.shape[-1]} channels")
        recipe = Recipe([stage.equation for stage in self.stages], self.parts, self.hidden, hops, _computed_in(x))
        weights = [gates.with_bias_columns() for gates in all_gates]
        peepholes = () if self.peepholes is None else self.peepholes.view(3, -1, self.hidden).unbind()
        return run_fused(recipe, [*weights, *peepholes], x, state)


class CellStack(nn.ModuleList):
    """Layers of one kind of cell, run over a sequence. Its state is its layers' states in a row, the lowest first.

    Set `fused` to False for second derivatives, or for hooks on the cells: the fused path on the CPU has neither.
    """

    def __init__(
        self, cell: str, in_channels: int, hidden: int, terms: int, layers: int, peepholes: Sequence[int] | None
    ) -> None:
        if cell not in CELLS:
            raise ValueError(f"cell must be one of {', '.join(CELLS)}, not {cell!r}")
        if peepholes and cell != "lstm":
            raise ValueError("only the LSTM has peepholes")
        if min(terms, layers) < 1:
            raise ValueError("there must be at least 1 term and 1 layer")
        widths = [in_channels] + [hidden] * (layers - 1)
        super().__init__(Cell(cell, width, hidden, terms, peepholes) for width in widths)
        self.state_parts, self.fused = _state_parts(cell), True

    def forward(self, x: Tensor, basis: Basis, state: State | None) -> tuple[Tensor, State]:
        """x [any, time, ..., in_channels] → the top layer's h [any, time, ..., hidden], and the last state."""
        state, parts = state or (), self.state_parts
        if len(state) not in (0, parts * len(self)):
            raise ValueError(f"the state must have {parts * len(self)} parts, not {len(state)}")
        last: State = ()
        for index, cell in enumerate(self):
            assert isinstance(cell, Cell)
            own = state[index * parts : (index + 1) * parts]
            run = cell.run_fused if self.fused and cell.can_fuse(x, basis, own) else cell.run_plain
            x, *current = run(x, basis, own)
            last += tuple(current)
        return x, last

    def by_node(self, x: Tensor, basis: Basis, state: State | None) -> tuple[Tensor, State]:
        """`forward` for x [batch, time, node, in_channels]. A basis takes the nodes first, so axes are swapped."""
        outputs, last = self(x.transpose(0, 2), basis, tuple(part.transpose(0, 1) for part in state or ()))
        return outputs.transpose(0, 2), tuple(part.transpose(0, 1) for part in last)


def _state_parts(kind: str) -> int:
    return 2 if kind == "lstm" else 1


def _computed_in(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
