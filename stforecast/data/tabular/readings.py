"""Parse a sheet of readings into Records."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.names import as_label, match_name, measures_in, named_columns, same_unit, split_unit
from stforecast.data.records import EVERYWHERE, LEFT_EMPTY, UNNAMED, Labels, Records
from stforecast.data.tabular.column_pairs import stacked, with_names_split
from stforecast.data.tabular.headers import is_number, is_unit, starts_with_header, without_notes
from stforecast.data.tabular.keys import stated_node
from stforecast.data.tabular.layout import Layout, find_doubt, find_layout
from stforecast.data.tabular.numbers import NumberReader
from stforecast.data.tabular.places import places_in_readings
from stforecast.data.tabular.slots import dates_in_header, find_slots, with_a_row_a_slot
from stforecast.data.tabular.tables import NoReadings, Sheet, Table
from stforecast.data.tabular.time_columns import TimeColumns, find_time_columns, time_names
from stforecast.data.tabular.times import Stamps, in_zone, read_stamps
from stforecast.data.tabular.undated import GIVE_TIMES, times_of_rows
from stforecast.errors import InputError, listing, question

WIDE = "wide, a column for each node (data.layout overrides this)"


class Parsed(NamedTuple):
    records: list[Records]
    roles: dict[str, Any]  # the settings that would read another table alike
    doubt: InputError | None  # the question to ask, unless the other files settle it


def parse_sheet(
    sheet: Sheet, settings: DataSettings, nodes: Collection[str], is_alone: bool, steps_before: int
) -> Parsed:
    """The readings in a sheet. `nodes` are those of a saved model, which has no questions left.

    `steps_before` counts the rows of earlier files, which a table without times follows on from.
    """
    has_header = starts_with_header(sheet) if settings.header is None else settings.header
    table, units, dropped = without_notes(sheet.table(has_header), has_header)
    table = stacked(table) if has_header else _with_names(table, settings)
    settings = _fitting(settings, table) if nodes else settings
    known = {*nodes, *named_columns(settings.targets, table.frame.columns.tolist())}
    dates = dates_in_header(table, settings.slots, known)
    time = None if dates else find_time_columns(table, settings.time)
    names = time.names if time else []
    if settings.pattern:
        table = stacked(with_names_split(table, settings.pattern, names, units, {*nodes, *settings.targets}))
    stamps = _stamps(table, time, dates, settings, steps_before)
    slots = find_slots(table, names, stamps.times, dates, settings, known) if time or dates else None
    layout = find_layout(table, names, slots, settings, units, is_alone, nodes)
    reader = NumberReader(table, layout.measures, settings.decimal, settings.missing)
    columns, values = reader.read_all(layout.measures)
    text = pd.Index(layout.measures).difference(columns, sort=False).tolist()
    if not columns or (slots and text):
        example = f" {text[0]!r} holds text such as {table.quoted(0, text[0])}." if text else ""
        raise InputError(f"{table.name}: no column holds readings.{example} Write readings as plain numbers.")
    empty = [] if layout.wide or slots else _empty_columns(columns, values, settings)
    if empty:
        columns, values = [own for own in columns if own not in empty], values[:, ~np.isin(columns, empty)]
    node, variable, _ = layout.keys
    is_named = not is_alone and bool(measures_in([sheet.label]))
    doubt = None if nodes else find_doubt(table, layout, names, slots, columns, values, units, settings, is_named)
    run = next(iter(slots.readings.values())) if slots else []
    notes = {
        "left out {} as flags, counters or fixed facts": layout.skipped,
        "left out {} as text": text,
        LEFT_EMPTY: empty,
        "read {} as gaps": sorted(reader.gap_words),
        "read numbers like {} without their marks": reader.marked,
        "read {} as a trace, which is 0": sorted(reader.traces),
        "took the columns {} for times (data.slots overrides this)": [f"{run[0]} to {run[-1]}"] if run else [],
        "took {} together for the node's id (data.node overrides this)": node * (len(node) > 1),
        "left out the rows {} as units, notes or totals": list(map(str, dropped)),
        "found no header, so columns are numbered from {} (data.names names them, and data.header overrides this)": (
            ["0"] * (not has_header and not settings.names)
        ),
    }
    records = Records(
        table.name,
        sheet.label,
        WIDE,
        stamps.times,
        values,
        Labels.by_row(table.ids(*node)) if node else UNNAMED,
        Labels.by_row(_in_one_case(table.ids(*variable))) if variable else UNNAMED,
        dayfirst=stamps.dayfirst,
        notes=notes,
        blame=_blamer(table, (names or dates or [""])[0]),
        is_counted=not time and not dates,
        time_columns=names,
    )
    if time and settings.timezone and not slots:
        series = [labels.of_row for labels in (records.nodes, records.variables) if labels.of_row is not None]
        records = replace(records, times=in_zone(table, names[0], stamps.times, series, settings.timezone))
    roles: dict[str, Any] = {"variable": tuple(variable)}
    roles |= {"node": tuple(node)} if node and not (settings.node or settings.pattern) else {}
    roles |= {"slots": (run[0], run[-1])} if run and not (settings.slots or dates) else {}
    if layout.wide:
        return Parsed(_wide(records, columns, units, settings, nodes), roles, doubt)
    if not slots:
        return Parsed([_long(records, table, layout, columns, units, settings)], roles, doubt)
    # A run of slots is one variable, and a lone series is named after its file.
    value = "value" + run[0].removeprefix(split_unit(run[0])[0])
    columns = [stem.strip("_-. ") for stem in slots.readings] if len(columns) > len(run) else [value]
    records = _long(records, table, layout, columns, units, settings)
    records = replace(records, variables=UNNAMED) if columns == [value] and not node + variable else records
    return Parsed([with_a_row_a_slot(records, table, slots, settings)], roles, doubt)


def _fitting(settings: DataSettings, table: Table) -> DataSettings:
    """A model's settings, less the roles of columns that the table lacks: fresh data may be laid out otherwise."""
    columns, default = table.frame.columns.tolist(), DataSettings()
    roles = settings.model_dump(include={"variable", "value", "slots"}) | {"node": stated_node(settings, table)}
    unfit = [role for role, names in roles.items() if not all(match_name(name, columns) for name in names or ())]
    is_split = any(name in column != name for name in settings.targets for column in columns)
    unfit += ["pattern"] * (not is_split or bool(named_columns(settings.targets, columns)))
    return settings.model_copy(update={role: getattr(default, role) for role in unfit})


def _stamps(table: Table, time: TimeColumns | None, dates: list[str], settings: DataSettings, before: int) -> Stamps:
    """The times of the rows or, where the header holds `dates`, of those."""
    if dates:
        header = Table(table.name, pd.DataFrame({"header": dates}, [1] * len(dates)), table.separator)
        return read_stamps(header, TimeColumns("header"), settings.dayfirst)
    if time:
        return read_stamps(table, time, settings.dayfirst)
    if settings.start:
        return Stamps(times_of_rows(table, settings, before), None)
    raise NoReadings(
        f"{table.name}: none of the columns {listing(table.frame)} holds dates. Name it with "
        f"--set data.time=NAME or, if each row is one step, {GIVE_TIMES} "
        "A node table goes after --nodes, and a graph after --edges."
    )


def _empty_columns(columns: list[str], values: np.ndarray, settings: DataSettings) -> list[str]:
    """The columns without a reading that nobody asked for, unless all are."""
    wanted = named_columns([*settings.targets, *settings.future], columns)
    empty = [columns[at] for at in np.flatnonzero(np.isnan(values[0])) if np.isnan(values[:, at]).all()]
    return [column for column in empty if column not in wanted] if len(empty) < len(columns) else []


def _in_one_case(variables: pd.Categorical) -> pd.Categorical:
    """Each word in its commonest letter case. Symbols such as `t` and `T` may be different variables."""
    usual: dict[str, str] = {}
    commonest_first = variables.value_counts().sort_values(ascending=False, kind="stable").index
    names = {name: usual.setdefault(name.casefold() if len(name) > 3 else name, name) for name in commonest_first}
    return pd.Categorical([names[name] for name in variables.categories])[variables.codes]


def _with_names(table: Table, settings: DataSettings) -> Table:
    """A table without a header, with its columns named. Those past the end of data.names are left out."""
    frame, names = table.frame, list(settings.names)
    if not names:
        return (
            table if settings.start or settings.time else replace(table, frame=frame.rename(columns=time_names(table)))
        )
    if len(set(names)) < len(names) or len(names) > frame.shape[1]:
        raise InputError(f"{table.name}: it has {frame.shape[1]} columns. Give data.names no more, and none twice.")
    return replace(table, frame=frame.iloc[:, : len(names)].set_axis(names, axis=1))


def _blamer(table: Table, column: str) -> Callable[[int, str], InputError]:
    """A function that points at a row's time. It keeps the line numbers, and lets the table go."""
    lines = replace(table, frame=pd.DataFrame(index=table.frame.index))
    return lambda row, problem: lines.fault(row, column, problem)


def _wide(
    records: Records, columns: list[str], unit_row: Mapping[str, str], settings: DataSettings, known: Collection[str]
) -> list[Records]:
    """A wide table's records. A column that is known ahead, such as a holiday, is no node: it holds for all."""
    future = named_columns(settings.future, columns)
    nodes = [column for column in columns if column not in future]
    units = {unit_row[column] for column in nodes if column in unit_row}
    unit = split_unit(nodes[0])[1] if nodes and nodes[0] not in known else None
    if unit and is_unit(unit) and all(split_unit(column)[1] == unit for column in nodes):
        nodes, units = [split_unit(column)[0] for column in nodes], units or {unit}
    distinct = [min(units), *(own for own in sorted(units) if not same_unit(own, min(units)))] if units else []
    if len(distinct) > 1 and not known:  # a model compares them with its own
        raise InputError(f"{records.source}: its columns are in {listing(distinct)}. Convert them to one unit.")
    own = replace(records, values=records.values[:, :, None], nodes=Labels(tuple(nodes)))
    own = replace(own, units={"": " and ".join(distinct)} if units else {})
    if not future:
        return [own]
    is_future = np.isin(columns, list(future))
    ahead = Labels(tuple(split_unit(column)[0] for column in columns if column in future))
    shared = replace(records, values=records.values[:, None, is_future], nodes=EVERYWHERE, variables=ahead)
    return [replace(own, values=own.values[:, ~is_future]), shared][not nodes :]


def _long(
    records: Records, table: Table, layout: Layout, columns: list[str], unit_row: dict[str, str], settings: DataSettings
) -> Records:
    """A long table's records, with a variable for each of the `columns` or for each name in its column of variables."""
    node, variable, _ = layout.keys
    if variable and len(columns) > 1:
        problem = f"{table.name}: {listing(variable)} names each row's variable, but several columns hold numbers."
        raise question(problem, {f"The readings are in {own!r}": {"data.value": [own]} for own in columns[:20]})
    headers = records.variables.names if variable else columns
    pairs = [split_unit(header) for header in headers]
    uses = Counter(name for name, _ in pairs)
    whole = {name for name in settings.targets if name.endswith("）")}  # as models of format 1 call them
    names = tuple(
        header if uses[name] > 1 or header in whole else name for header, (name, _) in zip(headers, pairs, strict=True)
    )
    variables = Labels(names, records.variables.of_row)
    units = _units_by_row(table, node, dict(zip(headers, names, strict=True)), variables)
    for name, header, (_, unit) in zip(names, headers, pairs, strict=True):
        if stated := unit_row.get(header) or unit:
            units[name] = stated
    is_shared = not node and len(named_columns(settings.future, headers)) == len(headers)
    coordinates, facts = places_in_readings(table, records.nodes, layout.place, settings.decimal)
    return replace(
        records,
        layout=f"long, with nodes in {listing(node)}" if node else "a station a file, a column a variable",
        values=records.values[:, None, :],
        nodes=EVERYWHERE if is_shared else records.nodes,
        variables=variables,
        units=units,
        coordinates=coordinates,
        facts=facts,
    )


def _units_by_row(table: Table, node: list[str], names: Mapping[str, str], variables: Labels) -> dict[str, str]:
    """The variables' units, from a column of them. Among several columns of readings, it is of the one before it."""
    column, owners = table.find(("unit", "units", "unitsofmeasure", "uom")), variables.of_row
    if column is None or column in node:
        return {}
    if owners is None:
        before = table.frame.columns[table.frame.columns.get_loc(column) - 1]
        if len(names) > 1 and before not in names:
            return {}
        owners = np.array([list(names).index(before) if len(names) > 1 else 0])
    codes, units = table.factorized(column)
    found: dict[str, str] = {}
    for row, pair in pd.Series(owners.astype(int) * len(units) + codes).drop_duplicates().items():
        name, unit = variables.names[pair // len(units)], as_label(units[pair % len(units)])
        if unit and not is_number(unit) and not same_unit(found.setdefault(name, unit), unit):
            problem = f"{name!r} is in {unit!r} here, but in {found[name]!r} above."
            raise table.fault(row, column, f"{problem} Convert one or, if these are no units, rename the column.")
    return found
