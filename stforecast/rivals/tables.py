"""A table of forecasts that were made elsewhere, as a rival."""

import logging

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.data.names import NODE_NAMES, match_ids, match_name, plain_name, report_respelled
from stforecast.data.sources import Source
from stforecast.data.tabular.numbers import NumberReader
from stforecast.data.tabular.sheets import read_sheet
from stforecast.data.tabular.tables import Table
from stforecast.data.tabular.time_columns import TimeColumns
from stforecast.data.tabular.times import in_zone, read_stamps
from stforecast.errors import InputError, listing
from stforecast.features.windows import Windows
from stforecast.rivals.rival import MEDIAN, Rival, band_levels, scorable_truth

log = logging.getLogger(__name__)

_FORM = "A table of forecasts has the columns origin, lead or time, node and forecast, as `backtest` writes them."


def read_forecasts(source: Source, name: str, windows: Windows, origins: np.ndarray) -> Rival:
    """The rival called `name`, on those of the `origins` that the table has. Each of those must be whole."""
    table, schema, clock = read_sheet(source, "forecasts").table(), windows.schema, windows.panel.clock
    if variable := table.find(["variable"]):
        table = _of_target(table, variable, schema.targets[0])
    start, ahead = table.find(["origin", "cutoff"]), [table.find(["lead"]), table.find(["time", "ds"])]
    median = table.find(["forecast"]) or match_name("q0.5", list(table.frame)) or table.find([plain_name(name)])
    node = table.find(NODE_NAMES)
    if not (start and any(ahead) and median and (node or len(schema.nodes) == 1)):
        raise InputError(f"{table.name}: its columns are {listing(table.frame)}. {_FORM}")

    levels = band_levels(schema)
    columns = [median if level == 0.5 else f"q{level}" for level in levels]
    if not {*columns} <= {*table.frame}:
        levels, columns = MEDIAN, [median]
    numbers = NumberReader(table, columns, schema.reading.decimal)
    values = np.column_stack([numbers.require(column) for column in columns])
    nodes = _nodes(table, node, schema.nodes) if node else np.zeros(len(values), int)
    steps, leads = _origins_and_leads(table, start, ahead, nodes, windows)

    rows = np.flatnonzero(np.isin(steps, origins) & (leads >= 1) & (leads <= schema.horizon) & (nodes >= 0))
    if not len(rows):
        raise InputError(
            f"{table.name}: none of its forecasts is from an origin that is scored, {clock.label(origins[0])} to "
            f"{clock.label(origins[-1])}. An origin is the last time that a forecast knows, and its first lead is 1."
        )
    size = schema.horizon * len(schema.nodes)
    cells = steps[rows] * size + (leads[rows] - 1) * len(schema.nodes) + nodes[rows]
    order = np.argsort(cells, kind="stable")
    rows, cells = rows[order], cells[order]
    kept = values[rows]
    agree = np.isclose(kept[1:], kept[:-1], rtol=0, atol=0, equal_nan=True).all(axis=1)
    if len(clashes := rows[1:][(cells[1:] == cells[:-1]) & ~agree]):
        raise table.fault(clashes[0], median, "an earlier row has another forecast for this origin, lead and node.")

    def forecast(some: np.ndarray) -> np.ndarray:
        wanted = some[:, None] * size + np.arange(size)
        found = np.searchsorted(cells, wanted).clip(max=len(cells) - 1)
        own = np.where((cells[found] == wanted)[..., None], kept[found], np.nan)
        own = own.reshape(len(some), schema.horizon, len(schema.nodes), len(levels))
        if len(lacking := np.argwhere(np.isnan(own).any(axis=-1) & ~np.isnan(scorable_truth(windows, some)))):
            origin, lead, at = lacking[0]
            raise InputError(
                f"{table.name}: it has forecasts from {clock.label(some[origin])}, but none for lead {lead + 1} at "
                f"{schema.nodes[at]!r}, which has a reading to score. Give every node and the leads 1 to "
                f"{schema.horizon} in {listing(columns)}, or leave the whole origin out."
            )
        return np.nan_to_num(own)

    return Rival(forecast, np.unique(steps[rows]), levels)


def _of_target(table: Table, column: str, target: str) -> Table:
    variables = table.ids(column)
    if not (spelled := match_name(target, list(variables.categories))):
        raise InputError(
            f"{table.name}: it forecasts {listing(variables.categories)}, but the comparison is of {target!r}. "
            "Change --target, or the table."
        )
    return Table(table.name, table.frame[variables == spelled], table.separator)


def _nodes(table: Table, column: str, nodes: tuple[str, ...]) -> np.ndarray:
    """Each row's position among the nodes, or -1."""
    ids = table.ids(column)
    # Our own CSV has an apostrophe before an id that a spreadsheet would run.
    names = ids.categories.where(ids.categories.isin(nodes), ids.categories.str.removeprefix("'")).tolist()
    positions = match_ids(names, nodes, as_numbers=True)
    if (positions < 0).all():
        raise InputError(
            f"{table.name}: none of its nodes ({listing(names, 3)}) is in the data ({listing(nodes, 3)}). "
            "Spell the ids alike."
        )
    report_respelled(table.name, names, positions, nodes)
    if (positions < 0).any():
        log.warning("%s: left out %s, which the data lacks.", table.name, listing(np.array(names)[positions < 0]))
    return positions[ids.codes]


def _origins_and_leads(
    table: Table, start: str, ahead: list[str | None], nodes: np.ndarray, windows: Windows
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's origin, as a step, and its lead. `ahead` are the columns of leads and of times, if there are such."""
    (lead, time), clock, dayfirst = ahead, windows.panel.clock, windows.schema.reading.dayfirst
    leads = NumberReader(table, [lead]).require(lead) if lead else None
    others = table.factorized(lead or str(time))[0]
    origins = _steps(table, start, clock, dayfirst, [nodes, others])
    if time:
        by_time = _steps(table, time, clock, dayfirst, [nodes, origins]) - origins
        if leads is not None and (is_off := leads != by_time).any():
            row = int(is_off.argmax())
            raise table.fault(row, str(lead), f"the time is {by_time[row]} steps after the origin. Make the two agree.")
        return origins, by_time
    assert leads is not None
    if (is_off := leads % 1 != 0).any():
        raise table.fault(int(is_off.argmax()), str(lead), "a lead is a whole number of steps, from 1.")
    return origins, leads.clip(0, windows.schema.horizon + 1).astype(np.int64)


def _steps(table: Table, column: str, clock: Clock, dayfirst: bool | None, series: list[np.ndarray]) -> np.ndarray:
    """A column's times as steps of the clock. `series` are the rows' other keys, which tell a repeated hour apart."""
    if clock.calendar != "standard":
        codes, distinct = table.factorized(column)
        positions = np.array([clock.locate(f"{table.name}, column {column!r},", time) for time in distinct])[codes]
    else:
        times = read_stamps(table, TimeColumns(date=column), dayfirst).times
        if clock.zone:
            times = in_zone(table, column, times, series, clock.start.tz)
        elif times.tz is not None:
            raise table.fault(0, column, "the data's times have no zone. Leave the offset out, or set data.timezone.")
        codes, distinct = pd.factorize(times)
        positions = clock.positions(distinct)[codes]
    if (is_off := abs(positions - positions.round()) > 1e-6).any():
        ticks = f"{clock.label(0)}, {clock.label(1)} and so on"
        raise table.fault(int(is_off.argmax()), column, f"the time is not on the data's clock, which has {ticks}.")
    return positions.round().astype(np.int64)
