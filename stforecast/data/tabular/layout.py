"""The role of each column in a table of readings: as the settings state it, or else as it is recognised."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.names import (
    FACT_NAMES,
    ID_NAME,
    X_NAMES,
    Y_NAMES,
    is_counter,
    is_flag,
    measures_in,
    named_columns,
    plain_name,
    split_unit,
    words,
)
from stforecast.data.tabular.column_pairs import possible_patterns
from stforecast.data.tabular.keys import Keys, find_keys, names_variable, possible_variables
from stforecast.data.tabular.quantities import MOST_COMPARED, are_ids, are_statistics, names_differ, values_differ
from stforecast.data.tabular.slots import Slots
from stforecast.data.tabular.tables import Table
from stforecast.data.tabular.time_columns import is_another_time, share_matching
from stforecast.errors import InputError, listing, question

_VALUE_WORDS = {"value", "reading", "measurement", "concentration", "result"}
_NAMES_COMPARED = 200
_TIMES_COMPARED = 2000


class Layout(NamedTuple):
    """The roles of a table's columns, other than its time."""

    wide: bool  # a column for each node, or else a column for each variable
    keys: Keys
    measures: list[str]
    skipped: list[str]  # flags, counters and fixed facts
    place: list[str]  # the two coordinates, if it has them


def find_layout(
    table: Table,
    stamps: list[str],
    slots: Slots | None,
    settings: DataSettings,
    units: Mapping[str, str],
    is_alone: bool,
    nodes: Collection[str],
) -> Layout:
    """The table's layout. `units` are from a row under the header, and `nodes` are those of a saved model."""
    columns = table.frame.columns.tolist()
    others = [column for column in columns if column not in stamps]
    if slots:
        in_slots = {column for run in (*slots.readings.values(), *slots.flags) for column in run}
        others = [column for column in others if column not in in_slots]
    keys = Keys([], []) if settings.layout == "wide" else find_keys(table, settings, others, stamps, bool(slots))
    others = [column for column in others if column not in (*keys.node, *keys.variable)]
    targets, future = named_columns(settings.targets, others), named_columns(settings.future, others)
    place = table.degree_columns or (table.find_pair(X_NAMES, Y_NAMES) if keys.node else [])
    is_plain = place and plain_name(place[0]) in FACT_NAMES
    if not is_plain and any(column in targets or not table.determines(keys.node, column) for column in place):
        place = []  # they change, so they are readings
    if slots:
        runs = list(slots.readings.values())[: 1 if keys.variable else None]
        return Layout(False, keys, [column for run in runs for column in run], [], place)
    others = [column for column in others if column not in place]
    wide = settings.layout == "wide"
    if settings.layout == "auto" and settings.node is None and not keys.node + keys.variable and not targets - future:
        measures = [own for own in others[:_NAMES_COMPARED] if own not in future and _is_measure(table, own, True)]
        wide = any(split_unit(own)[0] in nodes or own in nodes for own in measures) or not _are_variables(
            measures, units, is_alone
        )
    kept = [table.require(name, "data.value") for name in settings.value]
    kept = kept or [own for own in others if own in targets or own in future or _is_measure(table, own, wide)]
    named = [column for column in kept if _VALUE_WORDS & {*words(column)}] if keys.variable else []
    if len(named := [column for column in named if plain_name(column) == "value"] or named) == 1:
        kept = named
    is_kept = set(kept)
    return Layout(wide, keys, kept, [column for column in others if column not in is_kept], place)


def find_doubt(
    table: Table,
    layout: Layout,
    stamps: list[str],
    slots: Slots | None,
    columns: list[str],
    values: np.ndarray,
    units: Mapping[str, str],
    settings: DataSettings,
    is_named: bool,
) -> InputError | None:
    """The question to ask, if another layout is plausible for these `columns` of readings and their `values`.

    `is_named` tells that the file's name says what the one variable is.
    """
    node, variable, doubt = layout.keys
    if doubt or variable or settings.node is not None or settings.pattern:
        return doubt
    if node:
        return _doubt_of_keys(table, layout, stamps, slots, values)
    future = named_columns(settings.future, columns)
    if slots or settings.layout != "auto" or named_columns(settings.targets, columns) - future:
        return None
    if future:
        columns, values = [own for own in columns if own not in future], values[:, ~np.isin(columns, [*future])]
    by_name = names_differ(columns[:_NAMES_COMPARED], units)
    if len(columns) < 2 or (by_name is False and (is_named or not layout.wide or are_ids(columns))):
        return None
    patterns = possible_patterns(columns)
    if by_name is False and ((len(columns) > MOST_COMPARED and not patterns) or not values_differ(values)):
        return None
    patterns = {
        own: pair for own, pair in patterns.items() if not names_differ(pair[0], {}) and not are_statistics(pair[0])
    }
    if by_name and not patterns:
        return None
    choices = {
        f"Nodes like {listing(nodes, 2)}, with variables like {listing(variables, 2)}": {"data.pattern": pattern}
        for pattern, (nodes, variables) in patterns.items()
    }
    choices["Each is a variable of one node"] = {"data.layout": "long"}
    choices |= {} if by_name else {"Each is a node, and all measure the same": {"data.layout": "wide"}}
    return question(f"{table.name}: the columns {listing(columns, 4)} can be read in several ways.", choices)


def _doubt_of_keys(
    table: Table, layout: Layout, stamps: list[str], slots: Slots | None, values: np.ndarray
) -> InputError | None:
    """The question to ask where a column that was taken for a part of the node's id could name the variable."""
    node, name = layout.keys.node, layout.measures[0]
    if (len(slots.readings) if slots else values.shape[1]) > 1 or measures_in([name]) or split_unit(name)[1]:
        return None
    others = [column for column in table.frame.columns[:MOST_COMPARED] if column not in (*stamps, *layout.measures)]
    found = possible_variables(table, node, others, stamps)
    are_counts = slots and slots.are_hours and found and not np.nansum(values % 1)

    def is_likely(column: str) -> bool:
        if names_variable(column) or (slots and not slots.are_hours and stamps and found[column]):
            return True
        times = table.groups(stamps)[0]
        rows = times % (times.max() // _TIMES_COMPARED + 1) == 0
        means = pd.DataFrame(values[rows]).groupby([times[rows], table.factorized(column)[0][rows]]).mean()
        return not are_counts and values_differ(means.stack().unstack(1).to_numpy())

    if not any(map(is_likely, found)):
        return None
    choices = {
        f"{own!r} names the variable": {"data.variable": [own], "data.node": rest} for own, rest in found.items()
    }
    choices["All rows measure the same"] = {"data.node": node}
    return question(f"{table.name}: its rows could be of different quantities.", choices)


def counts_up(column: pd.Series) -> bool:
    """Whether each number is one more than the last."""
    return bool((np.diff(pd.to_numeric(column, errors="coerce").to_numpy(float)) == 1).all())


def _are_variables(columns: list[str], units: Mapping[str, str], is_alone: bool) -> bool:
    """Whether the columns beside the time are one station's variables, and not nodes."""
    if len(columns) == 1:
        return bool(split_unit(columns[0])[1] or (not is_alone and measures_in(columns)))
    differ = names_differ(columns, units)
    named = sum(bool(measures_in([column])) for column in columns)
    are_named = len(measures_in(columns)) > 1 or (differ is None and named >= len(columns) / 2)
    return bool(differ) or (not is_alone and len(columns) <= 100 and are_named)


def _is_measure(table: Table, column: str, wide: bool) -> bool:
    # In a wide table a bare QC is a node, such as Quebec, and only A_qc is a flag.
    if (is_flag(column) and not (wide and len(column) == 2)) or (not wide and ID_NAME.search(column)):
        return False
    name = plain_name(column)
    if is_counter(column) or name in FACT_NAMES or re.fullmatch(r"(?:status|units?)\d+", name):
        return False
    # `No` may be nitric oxide and `Hr` a humidity, so their values decide.
    if name in ("no", "nr", "n", "") and len(table.frame) > 5 and counts_up(table.frame[column].head(50)):
        return False
    if name == "hr" and share_matching(table.frame[column], "0?0|12") == 1:
        return False
    return not (is_another_time(table, column) or _grades_another(table, column))


def _grades_another(table: Table, column: str) -> bool:
    """Whether a column is like `QT`, `Q_T` or `T_q` beside `T`, with one digit in each row."""
    graded = re.sub(r"^[Qq]_?|_[Qq]$", "", column)
    return graded != column and graded in table.frame and share_matching(table.frame[column], r"\d?") == 1
