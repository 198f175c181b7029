"""The cells [time, node] of one variable, in which the readings that share a step are combined by their kind."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.angles import from_vector, to_vector
from stforecast.data.buffers import recycled
from stforecast.data.panel import time_blocks
from stforecast.data.series import Placed, Readings
from stforecast.data.steps import Resampling
from stforecast.data.variables import Variable

_ENOUGH = 0.8  # of a step's usual readings, for an amount
_STEPS_COMPARED = 8


class Cells(NamedTuple):
    """A variable's values, and how many of its cells had several readings that were not meant to share a step."""

    values: np.ndarray  # [time, node], in float64 if the variable is encoded
    repeated: int = 0
    conflicts: int = 0  # those whose readings differed


def cells_of(readings: Readings, variable: Variable, steps: int) -> Cells:
    """The readings on their own step, with duplicates averaged."""
    dtype, shape = float if variable.is_encoded else np.float32, (steps, readings.nodes)
    if _are_separate_blocks(readings):
        return Cells(_joined_blocks(readings, shape, dtype))
    cells, given = np.full(shape, np.nan, dtype).ravel(), 0
    for slots, values in _scattered(readings, variable):
        cells[slots] = values
        given += len(slots)
    if given == np.count_nonzero(~np.isnan(cells)):
        return Cells(cells.reshape(shape))
    differs = np.zeros(len(cells), bool)
    for slots, values in _scattered(readings, variable):
        differs[slots[values != cells[slots]]] = True
    means, counts = _means(readings, variable, steps)
    np.copyto(cells, means.ravel(), where=differs)
    return Cells(cells.reshape(shape), int(np.count_nonzero(counts > 1)), int(differs.sum()))


def resampled(readings: Readings, variable: Variable, steps: int, resampling: Resampling) -> Cells:
    """The readings on a longer step: an amount's sums, a total's reading at each stamp, or else means."""
    if variable.kind == "total":
        cells = np.full((steps, readings.nodes), np.nan)
        for series in readings.all_series(np.arange(readings.nodes)):
            starts, stops = _groups(series.steps, series.nodes)
            ends = series.where(starts if resampling.stamps == "start" else stops - 1)
            cells[ends.steps, ends.nodes] = ends.values
        return Cells(cells)
    if variable.kind != "amount":
        return Cells(_means(readings, variable, steps)[0])
    means, counts = _means(_once_each(readings), variable, steps)
    shares = pd.DataFrame(np.where(counts, counts / (np.diff(resampling.edges) / resampling.native)[:, None], np.nan))
    usual, middle = shares.quantile(0.9), shares.median()
    # A regular logger's few missing readings are made up pro rata. A log of events has no usual number.
    sums = means * counts / np.where(usual.between(0.9, 1.01), shares, 1)
    return Cells(np.where((shares < _ENOUGH * usual) & (middle >= _ENOUGH * usual), np.nan, sums))


def part_filled(readings: Readings, last: int, resampling: Resampling) -> tuple[np.ndarray, np.ndarray]:
    """The steps and the nodes whose last readings stop further short of the step's end than they usually do."""
    series = readings.within(range(last - _STEPS_COMPARED, last + 1)).series(np.arange(readings.nodes))
    ends = series.where(_groups(series.steps, series.nodes)[1] - 1)
    short, is_last = pd.Series(resampling.edges[ends.steps + 1] - ends.ticks), np.diff(ends.nodes, append=-1) != 0
    usual = short.mask(is_last).groupby(ends.nodes).transform("median")
    unfinished = ends.where(is_last & (short > usual + resampling.native / 2).to_numpy())
    return unfinished.steps, unfinished.nodes


def _means(readings: Readings, variable: Variable, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's mean, which for an angle is round the compass, and its number of readings."""

    def sums(term: Callable[[np.ndarray], np.ndarray], dtype: type = float) -> np.ndarray:
        found: np.ndarray = np.zeros(steps * readings.nodes, dtype)
        for slots, values in _scattered(readings, variable):
            np.add.at(found, slots, term(values.astype(float)).astype(dtype, copy=False))
        return found.reshape(steps, -1)

    counts = sums(np.isfinite, np.int32)
    if variable.kind == "angle":
        means = from_vector(sums(lambda own: to_vector(own)[0]), sums(lambda own: to_vector(own)[1])).round(6) % 360
        means = np.where(counts == 1, sums(np.positive), means)  # as it was written, which may be 360 or -90
    else:
        means = sums(np.positive)
        means /= np.maximum(counts, 1)
    means[counts == 0] = np.nan
    return means, counts


def _once_each(readings: Readings) -> Readings:
    """The readings with one for each node and stamp, so that files which overlap do not count twice."""
    if _are_separate_blocks(readings, "ticks"):
        return readings
    keys = np.concatenate([(own.ticks[:, None] // 1000 * readings.nodes + own.nodes).ravel() for own in readings.parts])
    keys.sort()
    if not (keys[1:] == keys[:-1]).any():
        return readings
    parts = []
    for series in readings.all_series(np.arange(readings.nodes)):
        starts, stops = _groups(series.ticks, series.nodes)
        means = np.add.reduceat(series.values, starts) / (stops - starts)
        parts.append(Placed.of(series.where(starts)._replace(values=means), readings.variable))
    return Readings(parts, readings.variable, readings.nodes)


def _are_separate_blocks(readings: Readings, by: str = "steps") -> bool:
    """Whether each part has every node once, as wide tables and grids do, and no two rows share a time."""
    for part in readings.parts:
        if not part.values.shape[1] == part.nodes.shape[1] == readings.nodes or pd.Index(part.nodes[0]).has_duplicates:
            return False
    return bool(readings.parts) and pd.Index(np.concatenate([getattr(own, by) for own in readings.parts])).is_unique


def _joined_blocks(readings: Readings, shape: tuple[int, int], dtype: type) -> np.ndarray:
    values, steps = readings.parts[0].values[..., 0], readings.parts[0].steps
    # A series that is on the clock already is sorted where it lies, which halves the memory for a large file.
    is_reusable = np.array_equal(steps, np.arange(shape[0])) and values.flags.carray and values.dtype == dtype
    cells = values if is_reusable else recycled(shape, dtype)
    cells[np.setdiff1d(np.arange(shape[0]), np.concatenate([own.steps for own in readings.parts]), True)] = np.nan
    for part in readings.parts:
        order = np.argsort(part.nodes[0])
        if (is_sorted := np.array_equal(order, np.arange(len(order)))) and is_reusable:
            continue
        for block in map(part.rows, time_blocks((len(part.steps), len(order), 4))):
            own = block.values[..., 0]
            cells[block.steps] = own if is_sorted else own.take(order, axis=1, mode="wrap")  # which checks no bounds
    return cells


def _scattered(readings: Readings, variable: Variable) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Flat positions and their readings, without gaps, a few at a time."""
    for block in readings.blocks():
        slots = block.steps[:, None] * readings.nodes + block.nodes
        values = block.values[..., 0].astype(float if variable.is_encoded else np.float32, copy=False)
        values = np.broadcast_to(values, slots.shape).ravel()
        observed = ~np.isnan(values)
        yield (slots.ravel(), values) if observed.all() else (slots.ravel()[observed], values[observed])


def _groups(times: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the readings of each node and time start and stop."""
    starts = np.flatnonzero((np.diff(times, prepend=-1) != 0) | (np.diff(nodes, prepend=-1) != 0))
    return starts, np.append(starts, len(times))[1:]
