"""Statistics of readings by slot: their sums, means and quantiles, with any steps left out."""

import math

import numpy as np
import pandas as pd

from stforecast.features.calendar import Calendar

LEVELS = (0.5, 0.15, 0.85)

_SHRINKAGE = 0.1  # in readings: enough to fill an empty slot from the level above it
ENOUGH_READINGS = 48  # for a slot's quantiles. A slot with fewer borrows from the times of day beside it,
_WIDEST_BORROWING = 1 / 144  # up to this share of a day
_MOST_READINGS = 96


class SlotStatistics:
    """A period's readings by slot. An empty slot falls back on all kinds of day, and then on the node's mean."""

    def __init__(self, values: np.ndarray, slots: np.ndarray, calendar: Calendar) -> None:
        self._values, self._slots, self._calendar = values, slots, calendar
        self._steps = pd.Series(slots).groupby(slots).indices
        self._sums = np.zeros((calendar.kinds * calendar.slots, 2, *values.shape[1:]), np.float32)
        for slot, steps in self._steps.items():
            self._sums[slot] = sums_of(values[steps])
        self.counts = self._sums[:, 1].copy()

    def means(self, left_out: range = range(0)) -> np.ndarray:
        """The means [slot, node, target], as if the steps `left_out` had no readings."""
        return shrunk_mean(*self._levels(self.sums(left_out), np.arange(len(self._sums))))

    def sums(self, left_out: range = range(0)) -> np.ndarray:
        """The sums and the counts [slot, 2, node, target], as if the steps `left_out` had no readings."""
        sums = self._sums.copy() if left_out else self._sums
        for slot in np.unique(self._slots[left_out.start : left_out.stop]):
            steps = self._steps[slot]
            sums[slot] = sums_of(self._values[steps[(steps < left_out.start) | (steps >= left_out.stop)]])
        return sums

    def table(self, wanted: np.ndarray, left_out: range = range(0)) -> np.ndarray:
        """The table [wanted slot, statistic, node, target], as if the steps `left_out` had no readings."""
        table = self.means(left_out)[wanted, None].repeat(1 + len(LEVELS), axis=1)
        for row, slot in zip(table, wanted, strict=True):
            if len(steps := self._pool(slot, left_out)):
                quantiles = quantiles_of(self._values[steps])
                np.copyto(row[1:], quantiles, where=~np.isnan(quantiles))
        return table

    def means_of_the_others(self) -> np.ndarray:
        """Each step's usual mean [time, node, target], without its own reading."""
        own = np.stack([np.nan_to_num(self._values), ~np.isnan(self._values)], axis=1)
        return shrunk_mean(*(level - own for level in self._levels(self._sums, self._slots)))

    def _levels(self, sums: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        by_slot = sums.reshape(self._calendar.kinds, -1, *sums.shape[1:]).sum(axis=0)
        return by_slot.sum(axis=0), by_slot[slots % self._calendar.slots], sums[slots]

    def _pool(self, slot: int, left_out: range) -> np.ndarray:
        per_day, none = self._calendar.slots, np.arange(0)
        wanted = math.ceil((ENOUGH_READINGS / max(len(self._steps.get(slot, none)), 1) - 1) / 2)
        reach, first = min(wanted, int(per_day * _WIDEST_BORROWING + 1e-9)), slot - slot % per_day
        steps = np.concatenate(
            [self._steps.get(first + (slot + shift) % per_day, none) for shift in range(-reach, reach + 1)]
        )
        steps = steps[(steps < left_out.start) | (steps >= left_out.stop)]
        return steps[np.arange(_MOST_READINGS) * len(steps) // _MOST_READINGS] if len(steps) > _MOST_READINGS else steps


def sums_of(values: np.ndarray) -> np.ndarray:
    return np.stack([np.nansum(values, axis=0, dtype=float), (~np.isnan(values)).sum(axis=0)])


def quantiles_of(values: np.ndarray) -> np.ndarray:
    """The LEVELS over the first axis. NumPy's nanquantile loops over the nodes in Python."""
    flat = values.reshape(len(values), -1)
    ordered = np.array(flat.T, order="C")
    ordered.sort()
    last = np.maximum(len(values) - 1 - np.isnan(flat).sum(axis=0, dtype=np.int16), 0)
    positions, rows = np.multiply.outer(LEVELS, last), np.arange(len(ordered))
    low, high = ordered[rows, positions.astype(int)], ordered[rows, np.ceil(positions).astype(int)]
    return (low + (high - low) * (positions % 1)).reshape(len(LEVELS), *values.shape[1:])


def shrunk_mean(*levels: np.ndarray) -> np.ndarray:
    """The mean at the last level, with each level shrunk a little towards the one before."""
    mean = np.zeros(1, np.float32)
    for level in levels:
        mean = (level[..., 0, :, :] + _SHRINKAGE * mean) / (level[..., 1, :, :] + _SHRINKAGE)
    return mean
