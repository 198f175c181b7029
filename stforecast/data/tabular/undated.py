"""Readings without times, which data.start and data.step give them: bare arrays, and tables of a row for each step."""

import numpy as np
import pandas as pd

from stforecast.config.durations import parse_duration
from stforecast.config.settings import DataSettings
from stforecast.data.clock import Clock, parse_time
from stforecast.data.records import UNNAMED, Labels, Records, precision_for
from stforecast.data.sources import Item
from stforecast.data.tabular.arrays import load_array
from stforecast.data.tabular.numbers import has_infinities
from stforecast.data.tabular.tables import NoReadings, Table
from stforecast.errors import InputError

GIVE_TIMES = "give the first time and the step, like --set data.start=2012-03-01 --set data.step=5min."


def parse_array(item: Item, settings: DataSettings, steps_before: int) -> Records:
    """The readings in an array [time, node] or [time, node, variable]. Nodes are numbered from 0."""
    array = load_array(item)
    if array.ndim not in (2, 3) or not array.size:
        raise InputError(
            f"{item.name}: its array is {list(array.shape)}. Give the whole series, as [time, node] or "
            "[time, node, variable]."
        )
    array = np.atleast_3d(array)
    item.limits.check_shape(item.name, *array.shape)
    if not settings.start:
        raise NoReadings(f"{item.name}: an array has no times, so {GIVE_TIMES}")
    count = array.shape[2]
    names = settings.names or tuple(f"{item.label}_{index}" for index in range(count))
    if len(set(names)) != count:
        raise InputError(f"{item.name}: it has {count} variables, so data.names needs {count} different names.")
    variables = Labels(names) if settings.names or count > 1 else UNNAMED
    nodes = Labels(tuple(map(str, range(array.shape[1]))))
    times = _counted_times(item.name, settings, steps_before + np.arange(len(array)))
    with np.errstate(over="ignore"):
        values = array.astype(
            "f4" if array.dtype == "f4" else precision_for(array.size, lambda: array[:100]), copy=False
        )
    if has_infinities(values):
        place = np.unravel_index((np.abs(values) > np.finfo(np.float32).max).argmax(), values.shape)
        raise InputError(f"{item.name}: the reading at {list(map(int, place))} is too large. Make it NaN.")
    layout = "an array over time, node and variable (data.names names the variables)"
    return Records(item.name, item.label, layout, times, values, nodes, variables, is_counted=True)


def times_of_rows(table: Table, settings: DataSettings, steps_before: int) -> pd.DatetimeIndex:
    rows = np.asarray(table.frame.index - table.frame.index[0])
    if table.separator and rows[-1] >= len(rows):
        line = table.frame.index[0] + int((rows != np.arange(len(rows))).argmax())
        raise InputError(
            f"{table.name}, line {line}: without times, an empty line may or may not be a step. "
            "Delete it, or fill its cells with NaN."
        )
    return _counted_times(table.name, settings, steps_before + rows)


def _counted_times(name: str, settings: DataSettings, steps: np.ndarray) -> pd.DatetimeIndex:
    if not settings.step:
        raise InputError(f"{name}: it has no times, so {GIVE_TIMES}")
    has_offset = getattr(pd.to_datetime(settings.start, format="ISO8601", errors="coerce"), "tz", None)
    start = parse_time("data.start", settings.start, settings.timezone or ("UTC" if has_offset else None))
    start = start.tz_convert(settings.timezone) if settings.timezone else start
    return Clock(start, pd.Timedelta(parse_duration(settings.step))).times(steps)
