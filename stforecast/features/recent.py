"""Recent anomalies: how far from usual the same time of day was in the latest days, and in the latest weeks."""

import math

import numpy as np

from stforecast.data.clock import DAY
from stforecast.features.calendar import Calendar
from stforecast.features.schema import Schema

_DAYS_AND_WEEKS = (7, 4)  # that are looked back on
_DAYS_AND_WEEKS_OF_DAILY_DATA = (21, 10)  # whose history has two weeks already


def lags_of(schema: Schema, calendar: Calendar) -> list[np.ndarray]:
    """Each series' lags in steps. None is under the horizon, so all that they reach is known at the origin."""
    if not (calendar.recent and schema.model.adapts and schema.model.usual):
        return []
    day = DAY / schema.clock.step
    periods = zip((day, 7 * day), _DAYS_AND_WEEKS if day > 1 else _DAYS_AND_WEEKS_OF_DAILY_DATA, strict=True)
    return [
        np.rint(steps * (math.ceil(schema.horizon / steps) + np.arange(count))).astype(int) for steps, count in periods
    ]


def median_of(values: np.ndarray) -> np.ndarray:
    """The median over a short first axis, without the gaps. NumPy's nanmedian is several times slower."""
    ordered, last = np.sort(values, axis=0), np.maximum((~np.isnan(values)).sum(axis=0, keepdims=True) - 1, 0)
    return (np.take_along_axis(ordered, last // 2, 0)[0] + np.take_along_axis(ordered, (last + 1) // 2, 0)[0]) / 2
