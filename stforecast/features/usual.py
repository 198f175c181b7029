"""What is usual for a node at a time of day, on a kind of day, in a season: its mean, median and range."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stforecast.features.calendar import Calendar

LEVELS = (0.5, 0.15, 0.85)

_PULL = 0.1  # in readings: enough to fill an empty cell from the level above it
_WORTHWHILE_GAIN = 0.03
_CELLS_COMPARED = 2_000_000
_ENOUGH_READINGS = 48  # for a cell's quantiles. A cell with fewer borrows from the times of day beside it,
_WIDEST_BORROWING = 1 / 144  # up to this share of a day
_MOST_READINGS = 96
_STRETCHES, _DRIFTING_SHARE = 8, 0.4
_SEASON_RIDGE = 0.002  # holds back a node that has seen only part of a year


@dataclass(frozen=True)
class Profile:
    table: np.ndarray  # [cell, statistic, node, target], scaled and less the seasons: the mean, and then the LEVELS
    seasons: np.ndarray  # [term, node, target]: the weights of the calendar's season terms
    drifts: np.ndarray  # [target]: whether its level wanders, so that only the usual shape says much

    @classmethod
    def fit(cls, values: np.ndarray, times: pd.DatetimeIndex, calendar: Calendar) -> Self:
        """`values` [time, node, target] loses its seasons in place."""
        cells, terms = calendar.cells(times), calendar.season_terms(times)
        seasons = np.zeros((terms.shape[1], *values.shape[1:]), np.float32)
        if calendar.seasons:
            width = max(_CELLS_COMPARED // values[:, 0].size, 1)
            for nodes in (slice(first, first + width) for first in range(0, values.shape[1], width)):
                part = values[:, nodes]
                seasons[:, nodes] = _fit_seasons(part - Tally(part, cells, calendar).means_of_the_others(), terms)
                part -= np.tensordot(terms, seasons[:, nodes], 1)
        table = Tally(values, cells, calendar).table(np.arange(calendar.kinds * calendar.slots))
        some = slice(None, None, values.size // _CELLS_COMPARED + 1)
        return cls(table, seasons, _slow_share(values[:, some] - table[cells, 0, some]) > _DRIFTING_SHARE)

    def with_seasons(self, rows: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The table's rows [..., statistic, node, target] at the times that have these terms [..., term]."""
        return rows + np.tensordot(terms, self.seasons, 1)[..., None, :, :] if len(self.seasons) else rows


class Tally:
    """A period's readings by cell. An empty cell falls back on all kinds of day, and then on the node's mean."""

    def __init__(self, values: np.ndarray, cells: np.ndarray, calendar: Calendar) -> None:
        self._values, self._cells, self._calendar = values, cells, calendar
        self._steps = pd.Series(cells).groupby(cells).indices
        self._sums = np.zeros((calendar.kinds * calendar.slots, 2, *values.shape[1:]), np.float32)
        for cell, steps in self._steps.items():
            self._sums[cell] = _sums(values[steps])

    def table(self, wanted: np.ndarray, left_out: range = range(0)) -> np.ndarray:
        """[wanted cell, statistic, node, target], as if the steps `left_out` had no readings."""
        sums = self._sums.copy() if left_out else self._sums
        for cell in np.unique(self._cells[left_out.start : left_out.stop]):
            steps = self._steps[cell]
            sums[cell] = _sums(self._values[steps[(steps < left_out.start) | (steps >= left_out.stop)]])
        table = _pulled_mean(*self._levels(sums, wanted))[:, None].repeat(1 + len(LEVELS), axis=1)
        for row, cell in zip(table, wanted, strict=True):
            if len(steps := self._pool(cell, left_out)):
                quantiles = _quantiles(self._values[steps])
                np.copyto(row[1:], quantiles, where=~np.isnan(quantiles))
        return table

    def means_of_the_others(self) -> np.ndarray:
        """[time, node, target]: each step's mean, without its own reading."""
        own = np.stack([np.nan_to_num(self._values), ~np.isnan(self._values)], axis=1)
        return _pulled_mean(*(level - own for level in self._levels(self._sums, self._cells)))

    def _levels(self, sums: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        by_slot = sums.reshape(self._calendar.kinds, -1, *sums.shape[1:]).sum(axis=0)
        return by_slot.sum(axis=0), by_slot[cells % self._calendar.slots], sums[cells]

    def _pool(self, cell: int, left_out: range) -> np.ndarray:
        slots, none = self._calendar.slots, np.arange(0)
        wanted = math.ceil((_ENOUGH_READINGS / max(len(self._steps.get(cell, none)), 1) - 1) / 2)
        reach, first = min(wanted, int(slots * _WIDEST_BORROWING + 1e-9)), cell - cell % slots
        steps = np.concatenate(
            [self._steps.get(first + (cell + shift) % slots, none) for shift in range(-reach, reach + 1)]
        )
        steps = steps[(steps < left_out.start) | (steps >= left_out.stop)]
        return steps[np.arange(_MOST_READINGS) * len(steps) // _MOST_READINGS] if len(steps) > _MOST_READINGS else steps


def _fit_seasons(anomalies: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Ridge regression for each series, on its own observed steps."""
    flat, count = anomalies.reshape(len(anomalies), -1), terms.shape[1]
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    grams = (~np.isnan(flat).T @ products).reshape(-1, count, count) + _SEASON_RIDGE * len(terms) * np.eye(count)
    weights = np.linalg.solve(grams, (np.nan_to_num(flat).T @ terms)[..., None])
    return weights.T.reshape(count, *anomalies.shape[1:]).astype(np.float32)


def _slow_share(anomalies: np.ndarray) -> np.ndarray:
    """[target]: the share of their variance that lies between long stretches of time."""
    totals, counts = np.stack([_sums(part) for part in np.array_split(anomalies, _STRETCHES)], axis=1)
    between = (np.square(totals) / np.maximum(counts, 1)).sum(axis=(0, 1))
    return between / np.maximum(np.nansum(np.square(anomalies), axis=(0, 1), dtype=float), 1e-12)


def _sums(values: np.ndarray) -> np.ndarray:
    return np.stack([np.nansum(values, axis=0, dtype=float), (~np.isnan(values)).sum(axis=0)])


def _quantiles(values: np.ndarray) -> np.ndarray:
    """[level, ...]. NumPy's nanquantile loops over the nodes in Python."""
    ordered = np.ascontiguousarray(values.reshape(len(values), -1).T)
    ordered.sort()
    last = np.maximum(len(values) - 1 - np.isnan(ordered).sum(axis=1), 0)
    positions, rows = np.multiply.outer(LEVELS, last), np.arange(len(ordered))
    low, high = ordered[rows, positions.astype(int)], ordered[rows, np.ceil(positions).astype(int)]
    return (low + (high - low) * (positions % 1)).reshape(len(LEVELS), *values.shape[1:])


def _pulled_mean(*levels: np.ndarray) -> np.ndarray:
    """The mean at the last level, with each level pulled a little towards the one before."""
    mean = np.zeros(1, np.float32)
    for level in levels:
        mean = (level[..., 0, :, :] + _PULL * mean) / (level[..., 1, :, :] + _PULL)
    return mean


def choose_calendar(values: np.ndarray, times: pd.DatetimeIndex, step: pd.Timedelta, holidays: str | None) -> Calendar:
    """Tell kinds of day apart only where that explains left-out training readings better: roads, not weather."""
    values = values[:, :: values.size // _CELLS_COMPARED + 1]
    best, least = None, np.inf
    for calendar in Calendar.candidates(step, len(values), holidays):
        errors = values - Tally(values, calendar.cells(times), calendar).means_of_the_others()
        if calendar.seasons:
            terms = calendar.season_terms(times)
            errors -= np.tensordot(terms, _fit_seasons(errors, terms), 1)
        if calendar.slots > 1:  # a warm weekend is luck; a weekend without a rush hour is a pattern
            by_day = pd.DataFrame(errors.reshape(len(errors), -1)).groupby(times.tz_localize(None).normalize())
            errors = errors.reshape(len(errors), -1) - by_day.transform("mean").to_numpy()
        error = np.nansum(np.abs(errors), dtype=float)
        if error < (1 - _WORTHWHILE_GAIN) * least:
            best, least = calendar, error
    assert best is not None
    return best
