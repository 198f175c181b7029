"""The backbones of an ensemble's members. Those that are our own GCRNs run as one batch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from stforecast.errors import InputError
from stforecast.models.recurrent import RecurrentBackbone
from stforecast.nn import GCRN, GCRN1
from stforecast.nn.cells import State

_MOST_NODES_TOGETHER = 128  # beyond, the dense graph costs more than the batch saves

Terms = Callable[[Tensor], list[Tensor]]


class Backbones(nn.ModuleList):
    """A backbone for each member."""

    polynomials: Tensor | None  # [term − 1, node, node], where the members run together

    def __init__(self, backbones: Sequence[nn.Module], hidden: int) -> None:
        super().__init__(backbones)
        self.hidden = hidden
        self.register_buffer("polynomials", _polynomials(backbones[0]) if len(self) > 1 else None, persistent=False)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor | float]:
        """[member, channel, step, batch, node] → the states [member, hidden, batch × node], and the mean penalty."""
        if self.polynomials is not None:
            return self._together(patches, self.polynomials.to(patches.dtype).unbind()), 0.0
        results = [self._checked(backbone(x), x) for backbone, x in zip(self, by_member(patches), strict=True)]
        states, penalties = zip(*results, strict=True)
        return torch.stack([state.flatten(0, 1).T for state in states]), sum(penalties) / len(self)

    def _checked(self, result: Any, x: Tensor) -> tuple[Tensor, Tensor | float]:
        state, penalty = result if isinstance(result, tuple) else (result, 0.0)
        expected = (len(x), x.shape[2], self.hidden)
        is_penalty = isinstance(penalty, int | float) or getattr(penalty, "shape", None) == ()
        if getattr(state, "shape", None) != expected or not is_penalty:
            got = [list(part.shape) if isinstance(part, Tensor) else type(part).__name__ for part in (state, penalty)]
            raise InputError(
                f"A backbone must return [batch, node, hidden] = {list(expected)}, alone or with a scalar penalty. "
                f"This one gave {got if isinstance(result, tuple) else got[0]}."
            )
        return state, penalty

    def _together(self, patches: Tensor, polynomials: Sequence[Tensor]) -> Tensor:
        batch, nodes = patches.shape[3:]

        def chebyshev(x: Tensor) -> list[Tensor]:
            rows = x.reshape(-1, nodes)
            return [x, *(torch.mm(rows, polynomial).view(x.shape) for polynomial in polynomials)]

        layers: list[Any] = [backbone.layer for backbone in self]
        x, terms = torch.cat(chebyshev(patches.flatten(2)), dim=1), chebyshev
        if isinstance(layers[0], GCRN1):
            x, terms = torch.stack([layer.convolution.linear.weight for layer in layers]) @ x, lambda x: [x]
        inputs = [[step] for step in x.split(batch * nodes, dim=2)]
        *lower, top = zip(*(layer.cells for layer in layers), strict=True)
        for cells in lower:
            inputs = [terms(h) for h in _run(cells, inputs, terms)]
        return _run(top, inputs, terms)[-1]


def by_member(patches: Tensor) -> Sequence[Tensor]:
    """[member, channel, step, batch, node] → each member's [batch, step, node, channel]."""
    return patches.flatten(2).mT.contiguous().view(len(patches), *patches.shape[2:], -1).transpose(1, 2).unbind()


def _polynomials(backbone: nn.Module) -> Tensor | None:
    """T_k(L̃) from k = 1, if backbones like this one can run together."""
    if type(backbone) is not RecurrentBackbone or backbone.graph.num_nodes > _MOST_NODES_TOGETHER:
        return None
    if not isinstance(layer := backbone.layer, GCRN | GCRN1):
        return None
    terms = layer.cheb_terms if isinstance(layer, GCRN) else layer.convolution.terms
    return torch.stack(backbone.graph.chebyshev(torch.eye(backbone.graph.num_nodes), terms))[1:]


def _run(cells: Sequence[Any], inputs: list[list[Tensor]], terms: Terms) -> list[Tensor]:
    """The outputs of the members' cells from a state of zero, for each step's terms of x, [member, channel, row]."""
    first, dtype = cells[0], inputs[0][0].dtype
    linears = [[getattr(cell, stage.name).linear for cell in cells] for stage in first.stages]
    weights = [torch.stack([linear.weight for linear in own]).to(dtype) for own in linears]
    biases = [torch.stack([linear.bias for linear in own])[..., None].to(dtype) for own in linears]
    peepholes: Sequence[Tensor] = ()
    if first.peepholes is not None:  # one for all nodes, or one for each
        stacked = torch.stack([cell.peepholes.view(3, -1, first.hidden).mT for cell in cells], dim=1)
        peepholes = stacked.tile(inputs[0][0].shape[-1] // stacked.shape[-1]).to(dtype).unbind()
    state: State = ()
    outputs = []
    for x in inputs:
        gates: list[Tensor] = []
        result = state
        for stage, weight, bias in zip(first.stages, weights, biases, strict=True):
            signal = torch.cat([*x, *(terms(result[0]) if state else ())], dim=1)
            product = torch.baddbmm(bias, weight if state else weight[..., : signal.shape[1]], signal)
            gates += product.chunk(stage.gates, dim=1) if stage.gates > 1 else [product]
            result = stage.equation(*gates, *(state or [product.new_zeros(())] * first.parts), *peepholes)
        state = result
        outputs.append(state[0])
    return outputs
