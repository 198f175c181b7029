"""The usual value: a node's training mean at that time of day, on that kind of day."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from stforecast.inference.calendar import Calendar

_PULL = 0.1  # in readings: enough to fill an empty cell from the level above it
_WORTHWHILE_GAIN = 0.03
_CELLS_COMPARED = 2_000_000


@dataclass(frozen=True)
class Profile:
    """Sums of scaled readings. An empty cell falls back on all kinds of day, and then on the node's mean."""

    totals: np.ndarray  # [kind of day, slot, node, target]
    counts: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, times: pd.DatetimeIndex, calendar: Calendar) -> Self:
        totals = np.zeros((calendar.kinds, calendar.slots, *values.shape[1:]), np.float32)
        counts = np.zeros_like(totals)
        for (kind, slot), steps in pd.DataFrame(calendar.cells(times)).groupby([0, 1]).indices.items():
            totals[kind, slot] = np.nansum(values[steps], axis=0, dtype=float)
            counts[kind, slot] = (~np.isnan(values[steps])).sum(axis=0)
        return cls(totals, counts)

    def usual(self, cells: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        """Cells [..., 2] → [..., node, target].

        In the training period, pass the readings at those times as `own` to leave them out: otherwise the usual
        value would give the target away.
        """
        kinds, slots = cells[..., 0], cells[..., 1]
        base, slope = self._lines[own is not None]
        usual = base[kinds, slots]
        if own is None:
            return usual
        return np.where(np.isnan(own), self.usual(cells), usual - slope[kinds, slots] * own)

    @cached_property
    def _lines(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """With none and with one reading left out, the usual value as base − slope × that reading."""
        lines = []
        for left_out in (0, 1):
            base, slope = np.zeros(1, np.float32), np.zeros(1, np.float32)
            for pooled in ((0, 1), (0,), ()):
                weight = np.maximum(self.counts.sum(pooled, keepdims=True) - left_out, 0) + _PULL
                base = (self.totals.sum(pooled, keepdims=True) + _PULL * base) / weight
                slope = (1 + _PULL * slope) / weight
            lines.append((base, slope))
        return lines


def choose_calendar(values: np.ndarray, times: pd.DatetimeIndex, step: pd.Timedelta) -> Calendar:
    """Tell kinds of day apart only where that explains left-out training readings better: roads, not weather."""
    values = values[:, :: values.size // _CELLS_COMPARED + 1]
    best, least = None, np.inf
    for calendar in Calendar.candidates(step, len(values)):
        errors = values - Profile.fit(values, times, calendar).usual(calendar.cells(times), own=values)
        if calendar.slots > 1:  # a warm weekend is luck; a weekend without a rush hour is a pattern
            by_day = pd.DataFrame(errors.reshape(len(errors), -1)).groupby(times.tz_localize(None).normalize())
            errors = errors.reshape(len(errors), -1) - by_day.transform("mean").to_numpy()
        error = np.nansum(np.abs(errors), dtype=float)
        if error < (1 - _WORTHWHILE_GAIN) * least:
            best, least = calendar, error
    assert best is not None
    return best
