"""A weight's gradient xᵀ g, as a sum of the rows' outer products. It needs no transposed or packed copy of either."""

from collections.abc import Callable
from functools import cache, partial

import torch
from llvmlite import ir
from torch import Tensor

from stforecast.nn.fused.kernel import INDEX, Code
from stforecast.nn.fused.lanes import LENGTH, Lanes
from stforecast.nn.fused.launch import Kernel, Launch

_SUMS_AT_ONCE = 24  # of AVX-512's 32 registers
_COLUMNS_AT_ONCE = 4 * LENGTH
_ROWS_AT_ONCE = 256  # few enough to stay in the cache

_X, _GRADIENT, _TOTAL = range(3)  # the order of a kernel's tensors


def outer_products(total: Tensor, gradient: Tensor, x: Tensor) -> Callable[[], None]:
    """A function that adds xᵀ gradient to `total` [thread, in, out], for what x [row, in] then holds, in float32."""
    kernel = _kernel(x.shape[1], gradient.shape[1], x.stride(0), gradient.stride(0), total.stride(1))
    return partial(Launch(kernel, [x[None], gradient[None], total], len(x)), 0, range(1))


@cache
def _kernel(inputs: int, outputs: int, *strides: int) -> Kernel:
    code = Code([torch.float32] * 3)

    def address(tensor: int, row: ir.Value, column: ir.Value, offset: int) -> ir.Value:
        start = code.row(tensor, code.thread if tensor == _TOTAL else INDEX(0), INDEX(0))
        return code.gep(code.gep(start, [code.add(code.mul(row, INDEX(strides[tensor])), column)]), [INDEX(offset)])

    def add_block(first_input: ir.Value, height: int, column: ir.Value, width: int) -> None:
        """`height` × `width` of the total, which stay in registers for all the rows."""
        lengths = {offset: min(width - offset, LENGTH) for offset in range(0, width, LENGTH)}
        places = {
            (at, offset): address(_TOTAL, first_input, column, at * strides[_TOTAL] + offset)
            for at in range(height)
            for offset in lengths
        }
        sums = {key: code.variable(Lanes.load(code, place, lengths[key[1]]).value) for key, place in places.items()}
        with code.each(first_row, last_row) as row:
            parts = {at: Lanes.load(code, address(_GRADIENT, row, column, at), n) for at, n in lengths.items()}
            for at in range(height):
                factor = code.load(address(_X, row, first_input, at))
                for offset, part in parts.items():
                    so_far = Lanes(code, code.load(sums[at, offset]))
                    code.store((so_far + part * part.filled(factor)).value, sums[at, offset])
        for key, place in places.items():
            Lanes(code, code.load(sums[key])).store(place, lengths[key[1]])

    start, stop = code.share_of(code.nodes)
    with code.each(start, stop, _ROWS_AT_ONCE) as first_row:
        last_row = code.least(code.add(first_row, INDEX(_ROWS_AT_ONCE)), stop)
        for column, width in code.pieces(outputs, _COLUMNS_AT_ONCE):
            for first_input, height in code.pieces(inputs, _SUMS_AT_ONCE // -(-width // LENGTH)):
                add_block(first_input, height, column, width)
    return code.compiled()
