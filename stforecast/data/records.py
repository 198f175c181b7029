"""One table of readings, parsed but not yet on a clock."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.layout import Layout, find_layout
from stforecast.data.numbers import NumberReader
from stforecast.data.tables import Table
from stforecast.data.times import in_zone, read_stamps
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Records:
    table: Table
    layout: Layout
    times: pd.DatetimeIndex  # [row]
    nodes: pd.Categorical  # [row]; one dummy for a wide table, whose columns are the nodes
    values: pd.DataFrame  # [row, column], float32
    dayfirst: bool | None


def parse_records(table: Table, settings: DataSettings) -> Records:
    layout = find_layout(table, settings)
    times, dayfirst = read_stamps(table, layout.time, layout.time_of_day, settings.dayfirst)
    if layout.node:
        nodes = table.ids(layout.node)
    else:
        nodes = pd.Categorical.from_codes(np.zeros(len(table.frame), np.int8), [Path(table.name).stem])
    values = _measures(table, layout, settings)
    variables = table.ids(layout.variable) if layout.variable else None
    if settings.timezone:
        series = nodes.codes if variables is None else variables.codes * np.int64(len(nodes.categories)) + nodes.codes
        times = in_zone(table, layout.time, times, series, settings.timezone)
    if variables is not None:
        if values.shape[1] > 1:
            raise InputError(
                f"{table.name}: column {layout.variable!r} names each row's variable, but {listing(values)} all hold "
                "numbers. Keep only the one with the readings."
            )
        values = pd.DataFrame({name: values.iloc[:, 0].where(variables == name) for name in variables.categories})
    return Records(table, layout, times, nodes, values, dayfirst)


def split_unit(header: str) -> tuple[str, str | None]:
    """`speed (km/h)` and `speed [km/h]` are the variable `speed` with a unit."""
    match = re.fullmatch(r"(.+?) *[(\[]([^()\[\]]+)[)\]]", header)
    return (match[1], match[2]) if match else (header, None)


def _measures(table: Table, layout: Layout, settings: DataSettings) -> pd.DataFrame:
    reader = NumberReader(table, layout.measures, settings.decimal, settings.missing)
    columns, text = {}, []
    for column in layout.measures:
        numbers = reader.read(column)
        if numbers is None:
            text.append(column)
        else:
            columns[column] = numbers.astype(np.float32)
    if not columns:
        example = f" {text[0]!r} holds text such as {table.cell(0, text[0])}." if text else ""
        raise InputError(f"{table.name}: no column holds readings.{example} Write readings as plain numbers.")
    if layout.skipped:
        log.warning("%s: left out %s as flags, counters or fixed facts.", table.name, listing(layout.skipped))
    if text:
        log.warning("%s: left out %s as text.", table.name, listing(text))
    return pd.DataFrame(columns)
