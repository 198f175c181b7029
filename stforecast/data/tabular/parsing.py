"""Parse a sheet of readings into Records."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.names import as_label, measures_in, named_columns, same_unit, split_unit
from stforecast.data.records import EVERYWHERE, UNNAMED, Labels, Records
from stforecast.data.tabular.headers import is_number, starts_with_header, without_notes
from stforecast.data.tabular.layout import Layout, find_layout
from stforecast.data.tabular.numbers import NumberReader
from stforecast.data.tabular.places import places_in_readings
from stforecast.data.tabular.stacking import stacked
from stforecast.data.tabular.tables import NoReadings, Sheet, Table
from stforecast.data.tabular.time_columns import TimeColumns, find_time_columns, time_names
from stforecast.data.tabular.times import in_zone, read_stamps
from stforecast.data.tabular.undated import GIVE_TIMES, times_of_rows
from stforecast.data.tabular.unfolding import VALUE, unfolded
from stforecast.errors import InputError, listing

WIDE = "wide, a column for each node (data.layout overrides this)"


def parse_sheet(sheet: Sheet, settings: DataSettings, is_alone: bool, steps_before: int) -> list[Records]:
    """`steps_before` counts the rows of earlier files, which a table without times follows on from."""
    has_header = starts_with_header(sheet) if settings.header is None else settings.header
    table, units, dropped = without_notes(sheet.table(has_header), has_header)
    table = unfolded(stacked(table)) if has_header else _with_names(table, settings)
    time = find_time_columns(table, () if table.is_unfolded else settings.time)
    if time is None and not settings.start:
        raise NoReadings(
            f"{table.name}: none of the columns {listing(table.frame)} holds dates. Name it with "
            f"--set data.time=NAME or, if each row is one step, {GIVE_TIMES} "
            "A node table goes after --nodes, and a graph after --edges."
        )
    layout = find_layout(table, time, settings, is_alone, units)
    reader = NumberReader(table, layout.measures, settings.decimal, settings.missing)
    columns, values = reader.read_all(layout.measures)
    text = sorted({*layout.measures} - {*columns}, key=layout.measures.index)
    if not columns:
        example = f" {text[0]!r} holds text such as {table.cell(0, text[0])}." if text else ""
        raise InputError(f"{table.name}: no column holds readings.{example} Write readings as plain numbers.")
    nodes = Labels.by_row(table.ids(*layout.node)) if layout.node else UNNAMED
    by_row = Labels.by_row(_in_one_case(table.ids(layout.variable))) if layout.variable else None
    if time is None:
        times, dayfirst = times_of_rows(table, settings, steps_before), None
    else:
        times, dayfirst = read_stamps(table, time, settings.dayfirst)
        if settings.timezone:
            series = [labels.of_row for labels in (nodes, by_row) if labels and labels.of_row is not None]
            times = in_zone(table, time.names[0], times, series, settings.timezone)
    notes = {
        "left out {} as flags, counters or fixed facts": layout.skipped,
        "left out {} as text": text,
        "read {} as gaps": sorted(reader.gap_words),
        "read numbers like {} without their marks": reader.marked,
        "read {} as a trace, which is 0": sorted(reader.traces),
        "took the times in the header, and called the readings under them {}": [VALUE] * table.is_unfolded,
        "took {} together for the node's id (data.node overrides this)": layout.node * (len(layout.node) > 1),
        "took {} for nodes. If they are one station's variables, add --set data.layout=long": (
            columns * (layout.wide and settings.layout == "auto" and len(measures_in(columns[:100])) > 1)
        ),
        "left out the rows {} as units, notes or totals": list(map(str, dropped)),
        "found no header, so columns are numbered from {} (data.names names them, and data.header overrides this)": (
            ["0"] * (not has_header and not settings.names)
        ),
    }
    blame = _blamer(table, time)
    records = Records(
        table.name,
        sheet.label,
        WIDE,
        times,
        values,
        nodes,
        UNNAMED,
        dayfirst=dayfirst,
        notes=notes,
        blame=blame,
        is_counted=time is None,
        time_columns=time.names if time else (),
    )
    if layout.wide and table.is_unfolded:  # one series, which only the file's name can name
        return [replace(records, values=values[:, :, None], layout="a station a file")]
    if layout.wide:
        return _wide(records, columns, settings)
    return [_long(records, table, layout, columns, by_row, units, settings)]


def _in_one_case(variables: pd.Categorical) -> pd.Categorical:
    """Each word in its commonest letter case. Symbols such as `t` and `T` may be different variables."""
    usual: dict[str, str] = {}
    commonest_first = variables.value_counts().sort_values(ascending=False, kind="stable").index
    names = {name: usual.setdefault(name.casefold() if len(name) > 3 else name, name) for name in commonest_first}
    return pd.Categorical([names[name] for name in variables.categories])[variables.codes]


def _with_names(table: Table, settings: DataSettings) -> Table:
    """For a table without a header. Columns past the end of data.names are left out."""
    frame, names = table.frame, list(settings.names)
    if not names:
        return (
            table if settings.start or settings.time else replace(table, frame=frame.rename(columns=time_names(table)))
        )
    if len(set(names)) < len(names) or len(names) > frame.shape[1]:
        raise InputError(f"{table.name}: it has {frame.shape[1]} columns. Give data.names no more, and none twice.")
    return replace(table, frame=frame.iloc[:, : len(names)].set_axis(names, axis=1))


def _blamer(table: Table, time: TimeColumns | None) -> Callable[[int, str], InputError]:
    """Keeps the line numbers, and lets the cells go."""
    lines = replace(table, frame=pd.DataFrame(index=table.frame.index))
    return lambda row, problem: lines.fault(row, time.names[0] if time else "", problem)


def _wide(records: Records, columns: list[str], settings: DataSettings) -> list[Records]:
    """A column that is known ahead, such as a holiday, is no node: it holds for all of them."""
    future = np.isin(columns, list(named_columns(settings.future, columns))) if settings.future else None
    if future is None or not future.any():
        return [replace(records, values=records.values[:, :, None], nodes=Labels(tuple(columns)))]
    names = np.array(columns, object)
    known = Labels(tuple(split_unit(name)[0] for name in names[future]))
    shared = replace(records, values=records.values[:, None, future], nodes=EVERYWHERE, variables=known)
    nodes = Labels(tuple(names[~future]))
    return [replace(records, values=records.values[:, ~future, None], nodes=nodes), shared][not nodes.names :]


def _long(
    records: Records,
    table: Table,
    layout: Layout,
    columns: list[str],
    by_row: Labels | None,
    unit_row: dict[str, str],
    settings: DataSettings,
) -> Records:
    if by_row and len(columns) > 1:
        raise InputError(
            f"{table.name}: column {layout.variable!r} names each row's variable, but {listing(columns)} all hold "
            "numbers. Call the one with the readings value, in the header or, without one, in data.names."
        )
    headers = by_row.names if by_row else columns
    pairs = [split_unit(header) for header in headers]
    bare = [name for name, _ in pairs]
    names = tuple(header if bare.count(name) > 1 else name for header, name in zip(headers, bare, strict=True))
    units = _units_by_row(table, layout, names, by_row)
    for name, header, (_, unit) in zip(names, headers, pairs, strict=True):
        if stated := unit or unit_row.get(header):
            units[name] = stated
    is_shared = not layout.node and len(named_columns(settings.future, headers)) == len(headers)
    coordinates, facts = places_in_readings(table, records.nodes, layout.planar, settings.decimal)
    return replace(
        records,
        layout=f"long, with nodes in {listing(layout.node)}"
        if layout.node
        else "a station a file, a column a variable",
        joined_node="+".join(layout.node) if len(layout.node) > 1 else None,
        values=records.values[:, None, :],
        nodes=EVERYWHERE if is_shared else records.nodes,
        variables=Labels(names, by_row.of_row if by_row else None),
        units=units,
        coordinates=coordinates,
        facts=facts,
    )


def _units_by_row(table: Table, layout: Layout, names: tuple[str, ...], by_row: Labels | None) -> dict[str, str]:
    """Each variable's unit, where a row holds one reading and a column tells its unit."""
    column = table.find(("unit", "units", "unitsofmeasure", "uom"))
    if column is None or column in layout.node or (len(names) > 1 and not by_row):
        return {}
    codes, units = table.factorized(column)
    owners = np.zeros(1, int) if by_row is None or by_row.of_row is None else by_row.of_row.astype(int)
    found: dict[str, str] = {}
    for row, pair in pd.Series(owners * len(units) + codes).drop_duplicates().items():
        name, unit = names[pair // len(units)], as_label(units[pair % len(units)])
        if unit and not is_number(unit) and not same_unit(found.setdefault(name, unit), unit):
            problem = f"{name!r} is in {unit!r} here, but in {found[name]!r} above."
            raise table.fault(row, column, f"{problem} Convert one or, if these are no units, rename the column.")
    return found
