"""Resampling to a longer step, for what a plain mean would get wrong."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.data.series import Readings

_ENOUGH = 0.8  # of a step's usual readings, for an amount
_STEPS_COMPARED = 8


class Resampling(NamedTuple):
    """How the readings fall into the steps."""

    stamps: str  # as data.stamps
    native: int  # the readings' own step, in microseconds like the next
    edges: np.ndarray  # [step + 1]: where the steps begin and end


def combined(readings: Readings, kind: str, steps: int, resampling: Resampling | None) -> np.ndarray:
    """The readings [time, node] in float64: an amount's sums, a total's reading at each stamp, or else means."""
    result = np.full((steps, readings.nodes), np.nan)
    for series in readings.all_series(np.arange(readings.nodes)):
        if not len(series.values):
            continue
        starts, stops = _groups(series.ticks, series.nodes)  # files that overlap must not count twice
        series = series.where(starts)._replace(values=np.add.reduceat(series.values, starts) / (stops - starts))
        starts, stops = _groups(series.steps, series.nodes)
        cells, counts = (series.steps[starts], series.nodes[starts]), stops - starts
        if kind == "total":
            result[cells] = series.values[starts if resampling and resampling.stamps == "start" else stops - 1]
        elif kind == "amount" and resampling:
            shares = pd.Series(counts * resampling.native / np.diff(resampling.edges)[cells[0]])
            usual, middle = (shares.groupby(cells[1]).transform("quantile", level) for level in (0.9, 0.5))
            # A regular logger's few missing readings are made up pro rata. A log of events has no usual number.
            sums = np.add.reduceat(series.values, starts) / shares.where(usual.between(0.9, 1.01), 1)
            result[cells] = sums.mask((shares < _ENOUGH * usual) & (middle >= _ENOUGH * usual))
        else:
            result[cells] = np.add.reduceat(series.values, starts) / counts
    return result


def part_filled(readings: Readings, last: int, resampling: Resampling) -> tuple[np.ndarray, np.ndarray]:
    """The steps and the nodes whose last readings stop further short of the step's end than they usually do."""
    series = readings.within(range(last - _STEPS_COMPARED, last + 1)).series(np.arange(readings.nodes))
    ends = series.where(_groups(series.steps, series.nodes)[1] - 1)
    short, is_last = pd.Series(resampling.edges[ends.steps + 1] - ends.ticks), np.diff(ends.nodes, append=-1) != 0
    usual = short.mask(is_last).groupby(ends.nodes).transform("median")
    unfinished = ends.where(is_last & (short > usual + resampling.native / 2).to_numpy())
    return unfinished.steps, unfinished.nodes


def _groups(times: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the readings of each node and time start and stop."""
    starts = np.flatnonzero((np.diff(times, prepend=-1) != 0) | (np.diff(nodes, prepend=-1) != 0))
    return starts, np.append(starts, len(times))[1:]
