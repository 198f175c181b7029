"""What each column of a table of readings is for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.names import (
    HEIGHT_NAMES,
    LATITUDE_NAMES,
    LONGITUDE_NAMES,
    NODE_NAMES,
    X_NAMES,
    Y_NAMES,
    as_label,
    is_flag,
    match_name,
    measures_in,
    named_columns,
    names_a_node,
    plain_name,
    split_unit,
    words,
)
from stforecast.data.tabular.headers import is_unit
from stforecast.data.tabular.keys import count_repeats, further_keys
from stforecast.data.tabular.tables import Table
from stforecast.data.tabular.time_columns import (
    TIME_OF_DAY,
    TimeColumns,
    is_another_time,
    may_count_periods,
    share_matching,
)
from stforecast.data.tabular.unfolding import VALUE

_ID_NAME = re.compile(r"[\W_](?i:id|code)$|[a-z]I[dD]$|^(?i:identif)")
_VARIABLE_NAMES = ("variable", "parameter", "measure", "metric", "element", "field", "variablename", "parametername")
_VALUE_WORDS = {"value", "reading", "measurement", "concentration", "result"}
_COUNTER = re.compile(
    r"unnamed\d*|index|idx|id|row|rowid|rownumber|record|recordid|year|month|day|hour|minute|weekday|time"
)
_COORDINATES = {*LATITUDE_NAMES, *LONGITUDE_NAMES}
_FACTS = {*_COORDINATES, *HEIGHT_NAMES}
_KEYS_WITHIN = 30  # columns
_MOST_VARIABLES = 100


@dataclass(frozen=True)
class Layout:
    wide: bool  # a column for each node, or else a column for each variable
    node: list[str]  # the columns that together name each row's node
    variable: str | None  # a column that names each row's variable
    measures: list[str]
    skipped: list[str]  # flags, counters and fixed facts
    planar: list[str]  # x and y, where they place the nodes


def find_layout(
    table: Table, time: TimeColumns | None, settings: DataSettings, is_alone: bool, units: Mapping[str, str]
) -> Layout:
    """`is_alone` is false where the table is one of several. `units` come from a row under the header."""
    value = VALUE if table.is_unfolded else None
    stamps = time.names if time else []
    others = [column for column in table.frame.columns.tolist() if column not in stamps and column != value]
    node, variable = ([], None) if settings.layout == "wide" else _keys(table, settings, others, stamps)
    others = [column for column in others if column not in (*node, variable)]
    if value:
        return Layout(not node and not variable, node, variable, [value], [], [])
    targets, future = named_columns(settings.targets, others), named_columns(settings.future, others)
    planar = table.find_pair(X_NAMES, Y_NAMES) if node else []
    if planar and ({*planar} & targets or table.groups([*node, *planar])[1] > table.groups(node)[1]):
        planar = []  # they change, so they are readings
    others = [column for column in others if column not in planar]
    wide = settings.layout == "wide"
    if settings.layout == "auto" and not node and variable is None and not targets - future:
        measures = [column for column in others[: 2 * _MOST_VARIABLES] if _is_measure(table, column, True)]
        wide = not _name_variables(measures, is_alone, units)
    kept = {column: column in targets or column in future or _is_measure(table, column, wide) for column in others}
    named = [name for name in others if kept[name] and _VALUE_WORDS & {*words(name)}] if variable else []
    if len(named := [name for name in named if plain_name(name) == "value"] or named) == 1:
        kept = {column: column in named for column in others}
    skipped = [column for column in others if not kept[column] and (wide or plain_name(column) not in _COORDINATES)]
    return Layout(wide, node, variable, [column for column in others if kept[column]], skipped, planar)


def is_counter(column: str) -> bool:
    return bool(_COUNTER.fullmatch(plain_name(column)))


def counts_up(cells: pd.Series) -> bool:
    return bool((np.diff(pd.to_numeric(cells, errors="coerce").to_numpy(float)) == 1).all())


def _name_variables(columns: list[str], is_alone: bool, unit_row: Mapping[str, str]) -> bool:
    """Whether the columns beside the time are one station's variables, and not nodes."""
    if len(columns) > _MOST_VARIABLES:
        return False
    units = {split_unit(column)[1] for column in columns} - {None}
    if len(columns) == 1 and units:
        return True
    units |= {unit_row.get(column) for column in columns}
    kinds = measures_in(columns)
    if is_alone:
        return bool(kinds) and sum(is_unit(unit or "") for unit in units) > 1
    return len(kinds) >= min(2, len(columns))


def _is_measure(table: Table, column: str, wide: bool) -> bool:
    # In a wide table a bare QC is a node, such as Quebec, and only A_qc is a flag.
    if (is_flag(column) and not (wide and len(column) == 2)) or (not wide and _ID_NAME.search(column)):
        return False
    if is_counter(column) or plain_name(column) in _FACTS:
        return False
    # `No` may be nitric oxide, or Norway, so its cells decide.
    if plain_name(column) in ("no", "nr", "n", "") and len(table.frame) > 5 and counts_up(table.frame[column].head(50)):
        return False
    return not (is_another_time(table, column) or _grades_another(table, column))


def _grades_another(table: Table, column: str) -> bool:
    """Such as `QT`, `Q_T` or `T_q` beside `T`, with one digit in each cell."""
    graded = re.sub(r"^[Qq]_?|_[Qq]$", "", column)
    return graded != column and graded in table.frame and share_matching(table.frame[column], r"\d?") == 1


def _keys(table: Table, settings: DataSettings, others: list[str], stamps: list[str]) -> tuple[list[str], str | None]:
    """The columns that name a row's node, and the one that names its variable."""
    named = (table.find([name]) for name in _VARIABLE_NAMES)
    variable = next((column for column in named if column and _is_text(table.frame[column])), None)
    if not stamps:
        return [], variable
    if settings.node:
        names = [settings.node] if match_name(settings.node, list(table.frame)) else settings.node.split("+")
        node = [table.require(name.strip(), "data.node") for name in names]
    else:
        node = _node_column(table, others, stamps, variable)
    keys = [*node, variable] if variable else node
    if not count_repeats(table, stamps, keys):
        return node, variable

    free = [column for column in others[:_KEYS_WITHIN] if column not in keys and not is_flag(column)]
    free = [column for column in free if not may_count_periods(table, column, stamps)]
    places = [column for column in free if plain_name(column) in _COORDINATES]
    further = further_keys(table, stamps, keys, [column for column in free if plain_name(column) not in _FACTS])
    if not further and further_keys(table, stamps, keys, places):
        further = places
    keys = [*node * (not settings.node), *further]
    variable = variable or next((column for column in keys if further and _lists_measures(table, column)), None)
    return node if settings.node else [column for column in keys if column != variable], variable


def _node_column(table: Table, others: list[str], stamps: list[str], variable: str | None) -> list[str]:
    frame = table.frame
    others = [column for column in others if not is_another_time(table, column)]

    def kinds(column: str) -> int:
        return len(table.factorized(column)[1])

    named = [column for name in NODE_NAMES if (column := table.find([name])) in others]
    named += [column for column in others[:20] if names_a_node(column) and column not in named]
    # Whatever it is called, a column of ids is likely to stand before the time.
    leading = [column for column in frame.columns[:1] if column in others and not is_counter(column)]
    leading = [column for column in leading if share_matching(frame[column], r"\d{3,}|.*[^\W\d].*") == 1]
    if count_repeats(table, stamps, []) < len(frame) / 4:
        # An id that differs on nearly every row counts rows, not nodes.
        few = [column for column in named if kinds(column) <= max(len(frame) / 2, 1)]
        return (few or [column for column in leading if kinds(column) == 1])[:1]

    keys = [variable] if variable else []
    if named and kinds(named[0]) < len(frame) and not count_repeats(table, stamps, [*keys, named[0]]):
        return named[:1]
    labels = [column for column in others if _ID_NAME.search(column) or _is_text(frame[column])]
    if not named:  # a code or a word that is the same on every row tells nothing apart
        labels = [column for column in labels if kinds(column) > 1]
    candidates = [column for column in dict.fromkeys([*named, *labels] or leading) if column != variable]
    if len(candidates) < 2:
        return candidates
    # Of `city` and `id`, the node is the first that tells a time's rows apart.
    repeats = {}
    for column in [column for column in candidates if kinds(column) < len(frame)] or candidates:
        repeats[column] = round(count_repeats(table, stamps, [*keys, column]) / len(frame), 2)
        if not repeats[column]:
            break
    return [min(repeats, key=repeats.__getitem__)]


def _lists_measures(table: Table, column: str) -> bool:
    names = [as_label(name) for name in table.factorized(column)[1][:_MOST_VARIABLES]]
    return len(measures_in(names)) >= max(2, len(names) / 3)


def _is_text(cells: pd.Series) -> bool:
    if cells.dtype.kind in "iuf":
        return False
    return share_matching(cells, rf"[-+−\d., eE]*|(?i:n/?a|nan|null)|{TIME_OF_DAY}") < 0.5
