"""Apply a formula to every channel of every row, in one pass over memory."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from llvmlite import ir
from torch import Tensor

from stforecast.nn.fused.kernel import INDEX, Code
from stforecast.nn.fused.lanes import LENGTH, Lanes
from stforecast.nn.fused.launch import Kernel, Launch

Formula = Callable[..., Sequence[Lanes]]


def pointwise(
    formula: Formula, channels: int, reads: Sequence[Tensor], writes: Sequence[Tensor], sums: Sequence[Tensor] = ()
) -> Launch:
    """A kernel that applies `formula` to each row, where a row holds one or more slots of `channels`.

    The slots of `reads` are the formula's arguments. Its results fill the slots of `writes`, which may also be read.
    Any more are added to those of `sums`, which have threads in place of samples.
    """
    tensors = [*reads, *writes, *sums]
    kernel = _kernel(formula, channels, len(reads), len(writes), *[(part.dtype, part.shape[-1]) for part in tensors])
    return Launch(kernel, tensors, tensors[0].shape[-2])


@cache
def _kernel(formula: Formula, channels: int, reads: int, writes: int, *kinds: tuple[torch.dtype, int]) -> Kernel:
    code = Code([dtype for dtype, _ in kinds])

    def work(column: ir.Value, length: int) -> None:
        slots = [
            (at, code.gep(code.gep(rows[at], [column]), [INDEX(start)]))
            for at, (_, width) in enumerate(kinds)
            for start in range(0, width, channels)
        ]
        arguments = [Lanes.load(code, address, length) for at, address in slots if at < reads]
        for (at, address), result in zip(slots[len(arguments) :], formula(*arguments), strict=True):
            (result if at < reads + writes else Lanes.load(code, address, length) + result).store(address, length)

    with code.each_row() as (sample, node):
        rows = [code.row(at, sample if at < reads + writes else code.thread, node) for at in range(len(kinds))]
        for column, length in code.pieces(channels, LENGTH):
            work(column, length)
    return code.compiled()
