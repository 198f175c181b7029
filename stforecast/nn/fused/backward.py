"""The backward pass. It takes each step's terms again, which is quicker than fetching them from memory."""

from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import Tensor

from stforecast.nn.fused.lanes import Lanes, gradients
from stforecast.nn.fused.launch import Launch, Moving
from stforecast.nn.fused.pointwise import Formula, pointwise
from stforecast.nn.fused.sweeps import Region, gather, own_term
from stforecast.nn.fused.workspace import Workspace
from stforecast.nn.products import gradient_adder, gradient_totals, multiplier

_APART = 64  # floats between two threads' sums, which would otherwise share a cache line


class Backward:
    """Backpropagation through time for one layer: its gradient buffers, and the kernels that fill them."""

    def __init__(self, space: Workspace, d_outputs: Tensor, d_state: Sequence[Tensor], d_x: Tensor | None) -> None:
        """`d_state` is carried back in place, from the last state's to the first's. `d_x` is added to."""
        self.space, self.d_x, (_, _, hidden, hops, _) = space, d_x, space.recipe
        skipped = space.of_h.start if d_x is None else 0
        self.d_terms = space.scratch(space.terms.shape[1] - skipped).zero_()
        self.d_gates = [space.scratch(len(weight)) for weight in space.weights]
        zeros = partial(space.x.new_zeros, dtype=torch.float32)
        self.d_weights = [gradient_totals(space.terms, len(weight)) for weight in space.weights]
        owners = [space.nodes if part.stride(1) else 1 for part in space.peepholes]
        self.d_peepholes = [zeros(space.threads, count, hidden + _APART)[..., :hidden] for count in owners]
        self.products = [multiplier(w[:, skipped:], d) for w, d in zip(space.weights, self.d_gates, strict=True)]

        d_terms, of_h = space.by_node(self.d_terms), Region(space.of_h.start - skipped, hidden)
        d_signal = own_term(hops, d_terms, of_h)
        self.equations = [self._equation(stage, d_outputs, d_signal, d_state) for stage in range(len(space.weights))]
        self.spread_x, self.spreads = space.spreads(first_stage=len(space.weights) - 1)
        self.add_to_d_state = pointwise(_sum, hidden, [d_state[0], d_signal], d_state[:1])
        if d_x is None:
            self.gathers, self.gathers_without_h = [gather(hops, d_terms, of_h)], []
        else:
            add_to_d_x = pointwise(_sum, d_x.shape[-1], [d_x, own_term(hops, d_terms, space.of_x)], [d_x])
            self.gathers = [gather(hops, d_terms, space.of_x, of_h), add_to_d_x]
            self.gathers_without_h = [gather(hops, d_terms, space.of_x), add_to_d_x]
        readers = {*self.equations, *self.gathers, *self.gathers_without_h, self.add_to_d_state}
        self.moving_d_terms = Moving(d_terms, readers)

    def run(self, has_state: bool) -> list[Tensor]:
        """Return the gradients of the weights and of the peepholes."""
        for tile in self.space.tiles:
            self._run_tile(tile, has_state)
        return [*(part.sum(dim=0).T for part in self.d_weights), *(part.sum(dim=0) for part in self.d_peepholes)]

    def _run_tile(self, tile: range, has_state: bool) -> None:
        rows = self.space.rows(tile)
        even = rows + -rows % self.space.threads
        terms, *shared = (part[:even] for part in (self.space.terms, *self.d_gates))
        adders = [gradient_adder(total, part, terms) for total, part in zip(self.d_weights, shared, strict=True)]
        d_gates = [part[:rows] for part in self.d_gates]
        if even > rows:
            for part in self.d_gates:
                part[rows:even] = 0
        self.moving_d_terms.point_at_stand_in()  # to zeros: no later step has multiplied the last h
        for step in reversed(range(0 if has_state else 1, len(self.space.x))):
            for stage in reversed(range(len(adders))):
                self.equations[stage](step, tile)
                self.spreads[stage](step, tile)
                adders[stage]()
                self.moving_d_terms.point_at_product(self.products[stage], d_gates[stage])
                for launch in self.gathers:
                    launch(step, tile)
        if has_state:
            self.add_to_d_state(0, tile)
        else:
            self._run_without_h(tile, terms, shared)

    def _run_without_h(self, tile: range, terms: Tensor, d_gates: Sequence[Tensor]) -> None:
        """The first step from a state of zero, where only the columns of x count."""
        width = self.space.of_h.start
        self.spread_x(0, tile)
        for stage in reversed(range(len(d_gates))):
            self.equations[stage](0, tile)
            gradient_adder(self.d_weights[stage][:, :width], d_gates[stage], terms[..., :width])()
            if self.d_x is not None:
                self.d_terms[: len(terms), :width] = d_gates[stage] @ self.space.weights[stage][:, :width]
                self.moving_d_terms.point_at_stand_in()
                for launch in self.gathers_without_h:
                    launch(0, tile)

    def _equation(self, stage: int, d_outputs: Tensor, d_signal: Tensor, d_state: Sequence[Tensor]) -> Launch:
        space, hidden, equation = self.space, self.space.recipe.hidden, self.space.recipe.equations[stage]
        inputs = [*space.history.gates[: stage + 1], *space.history.states, *space.peepholes]
        d_inputs = [*map(space.by_node, self.d_gates[: stage + 1]), *d_state]
        count = sum(part.shape[-1] for part in inputs) // hidden
        if stage < len(space.history.results):
            return pointwise(_through_earlier(equation, count), hidden, [*inputs, d_signal, *d_inputs], d_inputs)
        sums = [part.expand(-1, space.nodes, -1) for part in self.d_peepholes]
        reads = [*inputs, d_outputs, d_signal, *d_state]
        return pointwise(_through_last(equation, count), hidden, reads, d_inputs, sums)


@cache
def _through_last(equation: Formula, count: int) -> Formula:
    def formula(*arguments: Lanes) -> list[Lanes]:
        inputs, (d_output, d_multiplied, d_h, *d_others) = arguments[:count], arguments[count:]
        return gradients(equation(*inputs), [d_output + d_multiplied + d_h, *d_others], inputs)

    return formula


@cache
def _through_earlier(equation: Formula, count: int) -> Formula:
    """The gradient formula of a stage before the last. It adds to the gradients that the later stage has left."""

    def formula(*arguments: Lanes) -> list[Lanes]:
        inputs, (d_result, *so_far) = arguments[:count], arguments[count:]
        return [old + new for old, new in zip(so_far, gradients(equation(*inputs), [d_result], inputs), strict=True)]

    return formula


def _sum(one: Lanes, other: Lanes) -> list[Lanes]:
    return [one + other]
