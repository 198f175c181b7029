"""A cell's two passes over a sequence, as one step of autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stforecast.nn.fused.backward import Backward
from stforecast.nn.fused.forward import run_forward
from stforecast.nn.fused.memory import recycled
from stforecast.nn.fused.workspace import History, Recipe, Workspace
from stforecast.nn.products import refuse_second_derivatives


def run_fused(recipe: Recipe, parameters: Sequence[Tensor], x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    """x [node, time, batch, in_channels] → the outputs, and then the last state."""
    first = [part.expand(len(x), x.shape[2], recipe.hidden).transpose(0, 1) for part in state]
    is_kept = torch.is_grad_enabled() and any(part.requires_grad for part in (x, *parameters, *state))
    outputs, *last = _Sequence.apply(recipe, is_kept, len(first), x.permute(1, 2, 0, 3), *first, *parameters)
    return [outputs.permute(2, 1, 0, 3), *(part.transpose(0, 1) for part in last)]


class _Sequence(torch.autograd.Function):
    """The autograd function: x [time, batch, node, channel] → outputs [batch, time, node, hidden], and the state."""

    @staticmethod
    def forward(ctx: Any, recipe: Recipe, is_kept: bool, given: int, x: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        first, parameters, (length, batch, nodes, _) = tensors[:given], tensors[given:], x.shape
        shapes = _history_shapes(recipe, parameters, x.shape, is_kept)
        memory = recycled(sum(shape.numel() for shape in shapes), recipe.dtype)
        history = _history(recipe, memory, shapes, is_kept)
        for index, part in enumerate(history.states):
            part[0] = first[index] if first else 0
        outputs = x.new_empty(batch, length, nodes, recipe.hidden, dtype=recipe.dtype)
        run_forward(Workspace(recipe, parameters, _in_rows(x), history), outputs.transpose(0, 1), bool(first))
        ctx.recipe, ctx.shapes, ctx.given = recipe, shapes, given
        ctx.save_for_backward(x, memory, *parameters)
        ctx.set_materialize_grads(False)
        return outputs, *(part[-1].clone() for part in history.states)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor | None, *d_last: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("set layer.cells.fused = False")
        x, memory, *parameters = ctx.saved_tensors
        space = Workspace(ctx.recipe, parameters, _in_rows(x), _history(ctx.recipe, memory, ctx.shapes, is_kept=True))
        shape, zero = (*x.shape[:3], ctx.recipe.hidden), memory.new_zeros(())
        if d_outputs is not None and d_outputs._is_zerotensor():  # which has no memory
            d_outputs = None
        d_outputs = zero.expand(shape) if d_outputs is None else d_outputs.transpose(0, 1)
        d_state = [memory.new_empty(shape[1:]).copy_(zero if part is None else part) for part in d_last]
        d_x = x.new_zeros(x.shape) if ctx.needs_input_grad[3] else None
        with torch.autocast("cpu", enabled=False):
            backward = Backward(space, _in_rows(d_outputs), [_at_every_step(part) for part in d_state], d_x)
            d_parameters = backward.run(bool(ctx.given))
        return None, None, None, d_x, *d_state[: ctx.given], *d_parameters


def _history_shapes(recipe: Recipe, parameters: Sequence[Tensor], of_x: torch.Size, is_kept: bool) -> list[torch.Size]:
    stages, (length, batch, nodes, _) = len(recipe.equations), of_x
    widths = [recipe.hidden] * (stages - 1) + [len(weight) for weight in parameters[:stages]]
    sizes = [(length + 1, recipe.hidden)] * recipe.parts + [(length, width) for width in widths]
    return [torch.Size([steps if is_kept else 1, batch, nodes, width]) for steps, width in sizes]


def _history(recipe: Recipe, memory: Tensor, shapes: Sequence[torch.Size], is_kept: bool) -> History:
    """Views of `memory` for each step's states and gates. Where they are not kept, each step overwrites the last."""
    parts = [part.view(shape) for part, shape in zip(memory.split([s.numel() for s in shapes]), shapes, strict=True)]
    parts, stages = parts if is_kept else [_at_every_step(part[0]) for part in parts], len(recipe.equations)
    return History(parts[: recipe.parts], parts[recipe.parts : -stages], parts[-stages:])


def _at_every_step(tensor: Tensor) -> Tensor:
    """A sequence with a stride of zero, so that any step finds `tensor`."""
    return tensor.as_strided((2, *tensor.shape), (0, *tensor.stride()))


def _in_rows(tensor: Tensor) -> Tensor:
    """The tensor with a contiguous last axis. Other axes that were broadcast stay so."""
    if tensor.stride(-1) == 1:
        return tensor
    distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride()[:-1])]
    return distinct.contiguous().expand(tensor.shape)
