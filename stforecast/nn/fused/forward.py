"""The forward pass. A stage of a step is: spread the terms, multiply, and apply the equation."""

from functools import cache

from torch import Tensor

from stforecast.nn.fused.lanes import Lanes
from stforecast.nn.fused.launch import Launch, Moving
from stforecast.nn.fused.pointwise import Formula, pointwise
from stforecast.nn.fused.workspace import Workspace
from stforecast.nn.products import multiplier


def run_forward(space: Workspace, outputs: Tensor, has_state: bool) -> None:
    """Fill `outputs` and the history. Without a first state, the first step skips the products with h."""
    spread_x, spreads = space.spreads(first_stage=0)
    stages, x_width = [_stage(space, stage, outputs) for stage in range(len(spreads))], space.of_h.start
    with_h = [multiplier(weight.T, space.terms) for weight in space.weights]
    without_h = [multiplier(weight[:, :x_width].T, space.terms[:, :x_width]) for weight in space.weights]
    for tile in space.tiles:
        terms = space.terms[: space.rows(tile)]
        for step in range(len(space.x)):
            if not (has_h := step or has_state):
                spread_x(step, tile)
            for stage, (gates, apply_equation) in enumerate(stages):
                if has_h:
                    spreads[stage](step, tile)
                    gates.point_at_product(with_h[stage], terms)
                else:
                    gates.point_at_product(without_h[stage], terms[:, :x_width])
                apply_equation(step, tile)


def _stage(space: Workspace, stage: int, outputs: Tensor) -> tuple[Moving, Launch]:
    (states, results, gates), hidden = space.history, space.recipe.hidden
    is_last, product = stage == len(results), space.by_node(space.scratch(gates[stage].shape[-1]))
    first = sum(part.shape[-1] for part in gates[:stage]) // hidden
    formula = _formula(space.recipe.equations[stage], is_last, first, first + product.shape[-1] // hidden)
    writes = [outputs, *(part[1:] for part in states)] if is_last else [results[stage]]
    launch = pointwise(formula, hidden, [*gates[:stage], product, *states, *space.peepholes], [*writes, gates[stage]])
    return Moving(product, [launch]), launch


@cache
def _formula(equation: Formula, is_last: bool, start: int, stop: int) -> Formula:
    """The step's output if this stage is the last, the equation's results, and its own gates to keep."""

    def formula(*arguments: Lanes) -> list[Lanes]:
        results = equation(*arguments)
        output = results[:1] if is_last else []
        return [*output, *results, *arguments[start:stop]]

    return formula
