"""Recent anomalies: how far from usual the same time of day was in the latest days, and in the latest weeks."""

import itertools
import math

import numpy as np

from stforecast.data.clock import DAY
from stforecast.features.calendar import Calendar
from stforecast.features.schema import Schema

_DAYS_AND_WEEKS = (7, 4)  # that are looked back on
_DAYS_AND_WEEKS_OF_DAILY_DATA = (21, 10)  # whose history has two weeks already
_LEAST_SPACING = 5
_MANY_SERIES = 1000


def lags_of(schema: Schema, calendar: Calendar) -> list[np.ndarray]:
    """Each series' lags in steps. None is under the horizon, so all that they reach is known at the origin."""
    if not (calendar.recent and schema.model.adapts and schema.model.usual):
        return []
    day = DAY / schema.clock.step
    periods = zip((day, 7 * day), _DAYS_AND_WEEKS if day > 1 else _DAYS_AND_WEEKS_OF_DAILY_DATA, strict=True)
    return [
        np.rint(steps * (math.ceil(schema.horizon / steps) + np.arange(count))).astype(int) for steps, count in periods
    ]


def calibration_spacing(schema: Schema) -> int:
    """The steps between calibration origins. They span several horizons but no season, and every time of day."""
    step = schema.clock.step
    least = max(_LEAST_SPACING if step < DAY / 2 else 1, schema.horizon // 5)
    return next(steps for steps in itertools.count(least) if math.gcd(steps, DAY // step or 1) == 1)


def median_of(values: np.ndarray) -> np.ndarray:
    """The median over a short first axis, without the gaps. NumPy's nanmedian is several times slower."""
    ordered, last = _sorted(values), np.maximum((~np.isnan(values)).sum(axis=0, keepdims=True) - 1, 0)
    return (np.take_along_axis(ordered, last // 2, 0)[0] + np.take_along_axis(ordered, (last + 1) // 2, 0)[0]) / 2


def _sorted(values: np.ndarray) -> np.ndarray:
    """As `np.sort` along the first axis, which is slow for many short series. Neighbours are swapped in all at once."""
    if values[0].size < _MANY_SERIES:
        return np.sort(values, axis=0)
    ordered = values.copy()
    for turn in range(len(ordered)):
        lower, upper = ordered[turn % 2 : -1 : 2], ordered[turn % 2 + 1 :: 2]
        least = np.fmin(lower, upper)
        np.maximum(lower, upper, out=upper)  # a gap goes to the end
        lower[:] = least
    return ordered
