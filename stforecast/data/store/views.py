"""Arrays [time, node, variable] that are read, or worked out, only for the steps that are asked for."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from stforecast.data.limits import DEFAULT_LIMITS

_STEPS_A_BUCKET = 256  # no span crosses a multiple of this, so those at a step are found without a look at all


class Rows(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def rows(self, steps: np.ndarray) -> np.ndarray:
        """A new array of these distinct and rising steps."""


AnyRows = TypeVar("AnyRows", bound=Rows)


@dataclass(frozen=True, eq=False)
class View(Generic[AnyRows]):
    """Some steps, nodes and variables of a source. It is indexed as an array is, with the time first."""

    source: AnyRows
    steps: range
    nodes: np.ndarray  # -1 for one that the source lacks
    variables: np.ndarray  # without dimensions for one variable, whose axis is then left out
    gaps: tuple[tuple[range, np.ndarray], ...] = ()  # steps and nodes of the source whose readings are left out

    @classmethod
    def of(cls, source: AnyRows) -> Self:
        return cls(source, range(source.shape[0]), np.arange(source.shape[1]), np.arange(source.shape[2]))

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.steps), len(self.nodes), *self.variables.shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    def part(self, index: Any, axis: int) -> Self:
        if axis == 0:
            return replace(self, steps=self.steps[index])
        return (
            replace(self, nodes=self.nodes[index])
            if axis == 1
            else replace(self, variables=np.asarray(self.variables[index]))
        )

    def reindexed(self, positions: np.ndarray) -> Self:
        return replace(self, nodes=np.where(positions < 0, -1, self.nodes[positions]))

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *others = index if isinstance(index, tuple) else (index,)
        if isinstance(first, slice):
            chosen = self.steps[first]
            steps = np.arange(chosen.start, chosen.stop, chosen.step)
        else:
            steps = np.asarray(first)
            if steps.dtype == bool:
                steps = np.flatnonzero(steps)
            if steps.size and not -len(self) <= steps.min() <= steps.max() < len(self):
                raise IndexError(f"a step is out of bounds for {len(self)} steps")
            steps = self.steps.start + steps % max(len(self), 1)
        # What would be refused as a file is not loaded from the store.
        DEFAULT_LIMITS.check_cells("Too much of the local store is needed at once", steps.size * prod(self.shape[1:]))
        distinct, inverse = np.unique(steps, return_inverse=True)
        rows = self.source.rows(distinct)
        for period, nodes in self.gaps:
            rows[slice(*np.searchsorted(distinct, [period.start, period.stop])), nodes] = np.nan
        rows = self.picked(rows)
        if isinstance(first, slice):
            return rows[(slice(None, None, np.sign(chosen.step)), *others)]
        if not others and np.array_equal(distinct, steps.ravel()):
            return rows.reshape(*steps.shape, *rows.shape[1:])
        return rows[(inverse.reshape(steps.shape), *others)]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def picked(self, rows: np.ndarray, absent: float = np.nan) -> np.ndarray:
        """The view's nodes and variables of the source's [..., node, variable]."""
        if not np.array_equal(self.nodes, np.arange(rows.shape[-2])):
            rows = rows.take(self.nodes, -2)
            rows[..., self.nodes < 0, :] = absent if rows.dtype.kind == "f" else 0
        is_whole = np.array_equal(self.variables, np.arange(rows.shape[-1]))
        return rows if is_whole else rows.take(self.variables, -1)


class Spans(NamedTuple):
    """Flagged readings in a row. Each field has an entry for each span."""

    first: np.ndarray
    stop: np.ndarray
    node: np.ndarray
    variable: np.ndarray
    flag: np.ndarray
    level: np.ndarray  # the reading, which is the same throughout

    @classmethod
    def joined(cls, *parts: "Spans") -> "Spans":
        kinds = (np.int32,) * 4 + (np.uint8, np.float32)
        return cls(*(np.concatenate([[], *(part[at] for part in parts)]).astype(kind) for at, kind in enumerate(kinds)))

    def where(self, chosen: np.ndarray | slice) -> "Spans":
        return Spans(*(column[chosen] for column in self))

    def within(self, steps: range) -> "Spans":
        """What lies in these steps."""
        clipped = self._replace(first=self.first.clip(min=steps.start), stop=self.stop.clip(max=steps.stop))
        return clipped.where(clipped.first < clipped.stop)


class SparseFlags:
    """The flags of all readings, kept as the spans that have any."""

    def __init__(self, spans: Spans, shape: tuple[int, ...]) -> None:
        firsts = spans.first // _STEPS_A_BUCKET
        owners, buckets = spread(firsts, (spans.stop - 1) // _STEPS_A_BUCKET + 1)
        order = np.argsort(buckets, kind="stable")
        pieces, edges = spans.where(owners[order]), (buckets[order] * _STEPS_A_BUCKET).astype(np.int32)
        first, stop = np.maximum(pieces.first, edges), np.minimum(pieces.stop, edges + _STEPS_A_BUCKET)
        self.spans, self.shape = pieces._replace(first=first, stop=stop), shape
        self._starts = np.searchsorted(edges, np.arange(0, shape[0] + _STEPS_A_BUCKET, _STEPS_A_BUCKET))

    def rows(self, steps: np.ndarray) -> np.ndarray:
        flags, buckets = np.zeros((len(steps), *self.shape[1:]), np.uint8), np.unique(steps // _STEPS_A_BUCKET)
        near = self.spans.where(spread(self._starts[buckets], self._starts[buckets + 1])[1])
        owners, rows = spread(np.searchsorted(steps, near.first), np.searchsorted(steps, near.stop))
        np.bitwise_or.at(flags, (rows, near.node[owners], near.variable[owners]), near.flag[owners])
        return flags


def spans_in(flags: View[SparseFlags]) -> Spans:
    """The spans that a view shows, at its own positions."""
    spans, start = flags.source.spans.within(flags.steps), flags.steps.start
    positions = []
    for size, shown, own in zip(flags.source.shape[1:], (flags.nodes, flags.variables), spans[2:4], strict=True):
        places = np.full(size + 1, -1, np.int32)
        places[shown] = np.arange(len(shown))
        positions.append(places[own])
    moved = Spans(spans.first - start, spans.stop - start, positions[0], positions[1], spans.flag, spans.level)
    return moved.where((moved.node >= 0) & (moved.variable >= 0))


def spread(firsts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number in these ranges, one range after another, with the position of the range that it is in."""
    lengths = stops - firsts
    owners = np.arange(len(lengths)).repeat(lengths)
    return owners, np.arange(len(owners)) + (stops - lengths.cumsum())[owners]
