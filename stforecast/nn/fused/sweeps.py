"""Work out a basis's terms, or their gradient, in place: each row is a weighted sum of other rows of its sample."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from llvmlite import ir
from torch import Tensor

from stforecast.nn.bases import Hops, Sweep
from stforecast.nn.fused.kernel import INDEX, Code
from stforecast.nn.fused.lanes import LENGTH, Lanes, padded
from stforecast.nn.fused.launch import Kernel, Launch

_SUMS_AT_ONCE = 6  # as many as stay in registers

_ROWS, _SOURCES, _WEIGHTS, _TERMS, _SIGNALS = range(5)  # the order of a kernel's tensors


class Region(NamedTuple):
    """The columns that hold one signal's terms, side by side."""

    start: int
    channels: int


def spread(hops: Hops, terms: Tensor, signals: dict[Region, Tensor]) -> Launch:
    """Fill each region of `terms` from its signal."""
    return _launch(hops.forward, hops.own, terms, tuple(signals), *signals.values())


def gather(hops: Hops, d_terms: Tensor, *regions: Region) -> Launch:
    """Leave each signal's gradient in the place of its own term's."""
    return _launch(hops.backward, hops.own, d_terms, regions)


def own_term(hops: Hops, terms: Tensor, region: Region) -> Tensor:
    """The term that is the signal itself."""
    return terms.narrow(-1, region.start + hops.own * region.channels, region.channels)


def _launch(sweep: Sweep, own: int, terms: Tensor, regions: tuple[Region, ...], *signals: Tensor) -> Launch:
    kernel = _kernel(regions, terms.stride(1), own, len(sweep.rows), *(part.dtype for part in (terms, *signals)))
    return Launch(kernel, [*sweep, terms, *signals], terms.shape[1])


@cache
def _kernel(regions: tuple[Region, ...], width: int, own: int, stages: int, *dtypes: torch.dtype) -> Kernel:
    """Compile a sweep. `dtypes` are those of the terms and of any signals, which are first copied to their terms."""
    code = Code([torch.int64, torch.int64, torch.float32, *dtypes])
    runs = [
        _Run(at, region, column, width)
        for at, region in enumerate(regions)
        for column in range(0, region.channels, LENGTH)
    ]
    if len(dtypes) > 1:
        with code.each_row() as (sample, node):
            for run in runs:
                source = code.gep(code.row(_SIGNALS + run.signal, sample, node), [INDEX(run.column)])
                Lanes.load(code, source, run.length).store(run.place(code, sample, node, INDEX(own)), run.length)
    with code.each(INDEX(0), INDEX(stages)) as stage:
        code.wait_for_all_threads()
        with code.each_row() as (sample, turn):
            for first in range(0, len(runs), _SUMS_AT_ONCE):
                _add_up(code, runs[first : first + _SUMS_AT_ONCE], sample, *_words(code, _ROWS, stage, turn, 4))
    return code.compiled()


class _Run(NamedTuple):
    """A vector's worth of one term."""

    signal: int
    region: Region
    column: int
    width: int  # of a row of all terms

    @property
    def length(self) -> int:
        return min(self.region.channels - self.column, LENGTH)

    def place(self, code: Code, sample: ir.Value, node: ir.Value, term: ir.Value) -> ir.Value:
        offset = code.add(code.mul(node, INDEX(self.width)), code.mul(term, INDEX(self.region.channels)))
        start = code.gep(code.row(_TERMS, sample, INDEX(0)), [offset])
        return code.gep(start, [INDEX(self.region.start + self.column)])


def _add_up(
    code: Code, runs: Sequence[_Run], sample: ir.Value, node: ir.Value, term: ir.Value, start: ir.Value, stop: ir.Value
) -> None:
    totals = [code.variable(ir.VectorType(ir.FloatType(), padded(run.length))(None)) for run in runs]
    with code.each(start, stop) as entry:
        weight = code.load(code.gep(code.row(_WEIGHTS, INDEX(0), INDEX(0)), [entry]))
        source = _words(code, _SOURCES, INDEX(0), entry, 2)
        for run, total in zip(runs, totals, strict=True):
            values = Lanes.load(code, run.place(code, sample, *source), run.length)
            code.store((Lanes(code, code.load(total)) + values * values.filled(weight)).value, total)
    for run, total in zip(runs, totals, strict=True):
        Lanes(code, code.load(total)).store(run.place(code, sample, node, term), run.length)


def _words(code: Code, tensor: int, outer: ir.Value, inner: ir.Value, count: int) -> list[ir.Value]:
    """A row of a contiguous table, whose stride is better known now than read at run time."""
    start = code.gep(code.row(tensor, outer, INDEX(0)), [code.mul(inner, INDEX(count))])
    return [code.load(code.gep(start, [INDEX(at)])) for at in range(count)]
