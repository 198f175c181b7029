"""Usual values: a node's mean, median and range at a time of day, on a kind of day, in a season."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from stforecast.features.calendar import Calendar

LEVELS = (0.5, 0.15, 0.85)

_SHRINKAGE = 0.1  # in readings: enough to fill an empty slot from the level above it
_WORTHWHILE_GAIN = 0.03
_READINGS_COMPARED = 2_000_000
_ENOUGH_READINGS = 48  # for a slot's quantiles. A slot with fewer borrows from the times of day beside it,
_WIDEST_BORROWING = 1 / 144  # up to this share of a day
_MOST_READINGS = 96
_PERIODS = 8
_DRIFTING_SHARE, _DRIFTING_SHARE_BY_KIND = 0.25, 0.4  # where kinds of day differ, one holiday could pass for drift
_SEASON_RIDGE = 0.002  # holds back a node that has seen only part of a year


@dataclass(frozen=True)
class UsualValues:
    """A slot is a time of day on a kind of day. An angle has two targets here: its sine and its cosine."""

    table: np.ndarray  # [slot, statistic, node, target], scaled and less the seasons: the mean, and then the LEVELS
    counts: np.ndarray  # [slot, node, target]: the readings behind the table
    seasons: np.ndarray  # [term, node, target]: the weights of the calendar's season terms
    drifts: np.ndarray  # [target]: whether its level wanders, so that only the usual shape says much

    @classmethod
    def fit(cls, values: np.ndarray, times: pd.DatetimeIndex, calendar: Calendar) -> Self:
        """The usual values of `values` [time, node, target], which loses its seasons in place."""
        slots, terms = calendar.slots_of(times), calendar.season_terms(times)
        seasons = np.zeros((terms.shape[1], *values.shape[1:]), np.float32)
        if calendar.seasons:
            width = max(_READINGS_COMPARED // values[:, 0].size, 1)
            # Seasons would lift the usual median of rain off zero.
            is_seasonal = ~_mostly_lowest(values[:, :: -(-values.shape[1] // width)], slots % calendar.slots)
            for nodes in (slice(first, first + width) for first in range(0, values.shape[1], width)):
                part = values[:, nodes]
                seasons[:, nodes] = is_seasonal * _fit_seasons(
                    part - SlotStatistics(part, slots, calendar).means_of_the_others(), terms
                )
                part -= np.tensordot(terms, seasons[:, nodes], 1)
        by_slot = SlotStatistics(values, slots, calendar)
        table = by_slot.table(np.arange(calendar.kinds * calendar.slots))
        some = slice(None, None, values.size // _READINGS_COMPARED + 1)
        least = _DRIFTING_SHARE_BY_KIND if calendar.kinds > 1 else _DRIFTING_SHARE
        drifts = _slow_share(values[:, some] - table[slots, 0, some]) > least
        return cls(table, by_slot.counts, seasons, drifts)

    def merged(self, later: Self) -> Self:
        """The usual values of both periods, by their counts. For the median and the range that is approximate."""
        counts = self.counts + later.counts
        by_slot, by_node = later.counts / counts.clip(min=1), later.counts.sum(axis=0) / counts.sum(axis=0).clip(min=1)
        table = self.table + by_slot[:, None] * (later.table - self.table)
        return replace(
            self, table=table, counts=counts, seasons=self.seasons + by_node * (later.seasons - self.seasons)
        )

    def extended(self, new: Self) -> Self:
        """These usual values, and then those of `new` nodes."""
        by_node = ("table", "counts", "seasons")
        return replace(self, **{name: np.concatenate([vars(self)[name], vars(new)[name]], -2) for name in by_node})

    def with_seasons(self, rows: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The table's rows [..., statistic, node, target] at the times that have these terms [..., term]."""
        return rows + np.tensordot(terms, self.seasons, 1)[..., None, :, :] if len(self.seasons) else rows


class SlotStatistics:
    """A period's readings by slot. An empty slot falls back on all kinds of day, and then on the node's mean."""

    def __init__(self, values: np.ndarray, slots: np.ndarray, calendar: Calendar) -> None:
        self._values, self._slots, self._calendar = values, slots, calendar
        self._steps = pd.Series(slots).groupby(slots).indices
        self._sums = np.zeros((calendar.kinds * calendar.slots, 2, *values.shape[1:]), np.float32)
        for slot, steps in self._steps.items():
            self._sums[slot] = _sums(values[steps])
        self.counts = self._sums[:, 1].copy()

    def means(self, left_out: range = range(0)) -> np.ndarray:
        """The means [slot, node, target], as if the steps `left_out` had no readings."""
        return _shrunk_mean(*self._levels(self.sums(left_out), np.arange(len(self._sums))))

    def sums(self, left_out: range = range(0)) -> np.ndarray:
        """The sums and the counts [slot, 2, node, target], as if the steps `left_out` had no readings."""
        sums = self._sums.copy() if left_out else self._sums
        for slot in np.unique(self._slots[left_out.start : left_out.stop]):
            steps = self._steps[slot]
            sums[slot] = _sums(self._values[steps[(steps < left_out.start) | (steps >= left_out.stop)]])
        return sums

    def table(self, wanted: np.ndarray, left_out: range = range(0)) -> np.ndarray:
        """The table [wanted slot, statistic, node, target], as if the steps `left_out` had no readings."""
        table = self.means(left_out)[wanted, None].repeat(1 + len(LEVELS), axis=1)
        for row, slot in zip(table, wanted, strict=True):
            if len(steps := self._pool(slot, left_out)):
                quantiles = _quantiles(self._values[steps])
                np.copyto(row[1:], quantiles, where=~np.isnan(quantiles))
        return table

    def means_of_the_others(self) -> np.ndarray:
        """Each step's usual mean [time, node, target], without its own reading."""
        own = np.stack([np.nan_to_num(self._values), ~np.isnan(self._values)], axis=1)
        return _shrunk_mean(*(level - own for level in self._levels(self._sums, self._slots)))

    def _levels(self, sums: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        by_slot = sums.reshape(self._calendar.kinds, -1, *sums.shape[1:]).sum(axis=0)
        return by_slot.sum(axis=0), by_slot[slots % self._calendar.slots], sums[slots]

    def _pool(self, slot: int, left_out: range) -> np.ndarray:
        per_day, none = self._calendar.slots, np.arange(0)
        wanted = math.ceil((_ENOUGH_READINGS / max(len(self._steps.get(slot, none)), 1) - 1) / 2)
        reach, first = min(wanted, int(per_day * _WIDEST_BORROWING + 1e-9)), slot - slot % per_day
        steps = np.concatenate(
            [self._steps.get(first + (slot + shift) % per_day, none) for shift in range(-reach, reach + 1)]
        )
        steps = steps[(steps < left_out.start) | (steps >= left_out.stop)]
        return steps[np.arange(_MOST_READINGS) * len(steps) // _MOST_READINGS] if len(steps) > _MOST_READINGS else steps


def _mostly_lowest(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Whether most of each target's readings are at their lowest at every time of day, unlike those of sunshine."""
    is_lowest = values == np.fmin.reduce(values, axis=(0, 1))
    surplus = pd.DataFrame(2 * is_lowest.sum(axis=1) - (~np.isnan(values)).sum(axis=1)).groupby(slots).sum()
    return np.asarray((surplus >= 0).all())


def _fit_seasons(anomalies: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Ridge regression for each series, on its own observed steps."""
    flat, count = anomalies.reshape(len(anomalies), -1), terms.shape[1]
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    grams = (~np.isnan(flat).T @ products).reshape(-1, count, count) + _SEASON_RIDGE * len(terms) * np.eye(count)
    weights = np.linalg.solve(grams, (np.nan_to_num(flat).T @ terms)[..., None])
    return weights.T.reshape(count, *anomalies.shape[1:]).astype(np.float32)


def _slow_share(anomalies: np.ndarray) -> np.ndarray:
    """For each target, the share of their variance that lies between long periods."""
    totals, counts = np.stack([_sums(part) for part in np.array_split(anomalies, _PERIODS)], axis=1)
    between = (np.square(totals) / np.maximum(counts, 1)).sum(axis=(0, 1))
    return between / np.maximum(np.nansum(np.square(anomalies), axis=(0, 1), dtype=float), 1e-12)


def _sums(values: np.ndarray) -> np.ndarray:
    return np.stack([np.nansum(values, axis=0, dtype=float), (~np.isnan(values)).sum(axis=0)])


def _quantiles(values: np.ndarray) -> np.ndarray:
    """The LEVELS over the first axis. NumPy's nanquantile loops over the nodes in Python."""
    ordered = np.ascontiguousarray(values.reshape(len(values), -1).T)
    ordered.sort()
    last = np.maximum(len(values) - 1 - np.isnan(ordered).sum(axis=1), 0)
    positions, rows = np.multiply.outer(LEVELS, last), np.arange(len(ordered))
    low, high = ordered[rows, positions.astype(int)], ordered[rows, np.ceil(positions).astype(int)]
    return (low + (high - low) * (positions % 1)).reshape(len(LEVELS), *values.shape[1:])


def _shrunk_mean(*levels: np.ndarray) -> np.ndarray:
    """The mean at the last level, with each level shrunk a little towards the one before."""
    mean = np.zeros(1, np.float32)
    for level in levels:
        mean = (level[..., 0, :, :] + _SHRINKAGE * mean) / (level[..., 1, :, :] + _SHRINKAGE)
    return mean


def choose_calendar(values: np.ndarray, times: pd.DatetimeIndex, step: pd.Timedelta, holidays: str | None) -> Calendar:
    """The calendar that best explains left-out training readings: kinds of day count for roads, not for weather."""
    values = values[:, :: values.size // _READINGS_COMPARED + 1]
    best, least = None, np.inf
    for calendar in Calendar.candidates(step, len(values), holidays):
        errors = values - SlotStatistics(values, calendar.slots_of(times), calendar).means_of_the_others()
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
