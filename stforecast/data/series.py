"""One variable's readings in all the files, before any of them are averaged."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stforecast.data.panel import time_blocks

Test = Callable[[np.ndarray], np.ndarray]  # of readings, one by one


class Placed(NamedTuple):
    """Readings, with positions on the three axes that broadcast against them."""

    values: np.ndarray  # [row, node or 1, variable or 1]
    steps: np.ndarray  # [row]
    ticks: np.ndarray  # [row]: the stamps, in microseconds
    nodes: np.ndarray  # [row, 1] or [1, node]
    variables: np.ndarray  # [1, variable]

    @classmethod
    def of(cls, series: "Series", variable: int) -> "Placed":
        values, steps, ticks, nodes = series
        return cls(values[:, None, None], steps, ticks, nodes[:, None], np.array([[variable]]))

    def rows(self, chosen: np.ndarray | slice) -> "Placed":
        nodes = self.nodes[chosen] if len(self.nodes) > 1 else self.nodes
        return Placed(self.values[chosen], self.steps[chosen], self.ticks[chosen], nodes, self.variables)


class Series(NamedTuple):
    """Readings in a row, node after node, and each node's in the order of time."""

    values: np.ndarray
    steps: np.ndarray
    ticks: np.ndarray
    nodes: np.ndarray

    def where(self, chosen: np.ndarray) -> "Series":
        return Series(*(column[chosen] for column in self))

    @property
    def before(self) -> np.ndarray:
        """The same node's previous reading, or NaN."""
        return np.where(np.diff(self.nodes, prepend=-1) == 0, np.roll(self.values, 1), np.nan)


class Readings:
    """One variable's readings. They lie in the memory of the parts, so that blanking them changes those."""

    def __init__(self, parts: list[Placed], variable: int, nodes: int) -> None:
        self.variable, self.nodes = variable, nodes
        self.parts = [
            part._replace(values=part.values[:, :, own, None], variables=np.array([[variable]]))
            for part in parts
            for own in np.flatnonzero(part.variables[0] == variable)
        ]
        self.size = sum(part.values.size for part in self.parts)

    def within(self, steps: range) -> "Readings":
        parts = []
        for part in self.parts:
            if count := np.count_nonzero(is_inside := (steps.start <= part.steps) & (part.steps < steps.stop)):
                run = slice(first := int(is_inside.argmax()), first + count)
                parts.append(part.rows(run if is_inside[run].all() else is_inside))  # a slice needs no copy
        return Readings(parts, self.variable, self.nodes)

    def blocks(self) -> Iterator[Placed]:
        """The parts, in pieces small enough for their positions to be spelled out."""
        return (
            part.rows(rows) for part in self.parts for rows in time_blocks((len(part.steps), part.nodes.shape[1], 4))
        )

    def sample(self, size: int) -> np.ndarray:
        """About so many of the readings, from all over."""
        stride = self.size // size | 1
        values = np.concatenate([np.empty(0, np.float32), *(part.values.flat[::stride] for part in self.parts)])
        return values[~np.isnan(values)]

    def counts(self, test: Test, blank: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The distinct readings that pass a test, and how often each occurs. With `blank`, they become gaps."""
        found = [np.empty(0, np.float32)]
        for block in self.blocks():
            if (passed := test(block.values)).any():
                found.append(block.values[passed].astype(np.float32))
                if blank:
                    block.values[passed] = np.nan
        return np.unique(np.concatenate(found), return_counts=True)

    def nodes_with(self, test: Test) -> np.ndarray:
        has = np.zeros(self.nodes, bool)
        for block in self.blocks():
            passed = test(block.values[..., 0]).any(axis=int(len(block.nodes) > 1), keepdims=True)
            has[block.nodes[np.broadcast_to(passed, block.nodes.shape)]] = True
        return np.flatnonzero(has)

    def series(self, nodes: np.ndarray) -> Series:
        is_wanted, found = np.isin(np.arange(self.nodes), nodes), [Series(np.empty(0), *np.empty((3, 0), int))]
        for part in self.parts:
            if len(part.nodes) > 1:
                part = part.rows(np.flatnonzero(is_wanted[part.nodes[:, 0]]))
            own = part.nodes
            values = np.broadcast_to(part.values[..., 0], (len(part.steps), own.shape[1]))
            if len(own) == 1:
                values, own = values[:, is_wanted[own[0]]], own[:, is_wanted[own[0]]]
            cells = np.nonzero(is_wanted[own] & ~np.isnan(values))
            owners = np.broadcast_to(own, values.shape)[cells]
            found.append(Series(values[cells], part.steps[cells[0]], part.ticks[cells[0]], owners))
        series = Series(*map(np.concatenate, zip(*found, strict=True)))
        return series.where(np.lexsort((series.ticks, series.nodes)))

    def all_series(self, nodes: np.ndarray) -> Iterator[Series]:
        """The series of these nodes, a few at a time so that none is large."""
        return (self.series(nodes[some]) for some in time_blocks((len(nodes), self.size // self.nodes // 4)))
