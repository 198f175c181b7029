"""The keys of a long table: the columns that name a row's node and its variable."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.names import (
    FACT_NAMES,
    ID_NAME,
    NODE_NAMES,
    as_label,
    is_counter,
    is_flag,
    match_name,
    measures_in,
    names_a_node,
    plain_name,
    words,
)
from stforecast.data.tabular.quantities import MOST_COMPARED
from stforecast.data.tabular.tables import Table
from stforecast.data.tabular.time_columns import TIME_OF_DAY, is_another_time, may_count_periods, share_matching
from stforecast.errors import InputError, listing, question

_VARIABLE_NAMES = ("variable", "parameter", "measure", "metric", "element", "field", "variablename", "parametername")
_VARIABLE_WORD = re.compile(
    r"variab\w*|param\w*|elem\w*|magnitud|pollu\w*|contaminant\w*|[ck]omponent\w*|messgr\w*|\w*stof+"
)
_NODE_PART = re.compile(r"lane|dir(?:ection)?|approach|\w*richtung|\w*spur|\w*streifen|county|state|city")
_KEYS_WITHIN = 30  # columns
_FEWEST_REPEATS = 6
_REPEATED_SHARE = 0.45  # of a series' rows: a half means that every time is there twice
_ROOM_FOR_NEWCOMERS = 1.5  # stations open and close, so there are more of them than rows at any one time


class Keys(NamedTuple):
    node: list[str]
    variable: list[str]
    doubt: InputError | None = None  # the question to ask, unless a model has settled it


def find_keys(table: Table, settings: DataSettings, others: list[str], stamps: list[str], has_slots: bool) -> Keys:
    """The keys among the `others`, as stated or as recognised. `stamps` are the columns of a row's time."""
    stated = stated_node(settings, table)
    node = [table.require(name, "data.node") for name in stated or ()]
    variable = [table.require(name, "data.variable") for name in settings.variable]
    others = [column for column in others if column not in (*node, *variable)]
    named = [column for name in _VARIABLE_NAMES if (column := table.find([name])) in others and is_text(table, column)]
    variable = variable or [*named, *(column for column in others if has_slots and names_variable(column))][:1]
    if not stamps and not has_slots:
        return Keys([], variable)
    if stated is None:
        node = _node_column(table, [column for column in others if column not in variable], stamps, variable, has_slots)
    keys = [*node, *variable]
    repeats = _count_repeats(table, stamps, keys)
    if repeats < (1 if has_slots else _FEWEST_REPEATS):
        return Keys(node, variable)
    is_doubled = has_slots or _has_doubled_series(table, stamps, keys)
    if not is_doubled and (not keys or repeats < len(table.frame) / 100):  # as of the hour that the clocks repeat
        return Keys(node, variable)

    free = [column for column in others[:_KEYS_WITHIN] if column not in keys and not is_flag(column)]
    free = [column for column in free if has_slots or not may_count_periods(table, column, stamps)]
    further = _further_keys(table, stamps, keys, [column for column in free if plain_name(column) not in FACT_NAMES])
    if not further and _further_keys(table, stamps, keys, table.degree_columns):
        further = table.degree_columns
    found = [*node * (stated is None), *further]
    if further and not variable:
        variable = [column for column in found if _lists_measures(table, column)][:1]
    if stated is not None or not further:
        return Keys(node, variable)
    # The order of an id's parts must not depend on the rows, which differ from file to file.
    joined = [column for column in table.frame if column in found and column not in variable]
    joined.sort(key=lambda column: not names_a_node(column) and plain_name(column) not in NODE_NAMES)
    parts_nodes = any(column in variable or _names_node_part(column) for column in further)
    if has_slots or not node or (is_doubled and (parts_nodes or repeats > (len(table.frame) - repeats) / 5)):
        return Keys(joined, variable)
    problem = (
        f"{table.name}: a few times have several rows for one {listing(node)}, which {listing(further)} tells apart."
    )
    choices = {"One node, whose rows are averaged": {"data.node": node}, "A node for each": {"data.node": joined}}
    return Keys(joined if is_doubled else node, variable, question(problem, choices))


def stated_node(settings: DataSettings, table: Table) -> Sequence[str] | None:
    """The names in data.node, which is a list, or names joined by `+`."""
    if not isinstance(settings.node, str):
        return settings.node
    is_one = match_name(settings.node, list(table.frame))
    return [settings.node] if is_one else [name.strip() for name in settings.node.split("+")]


def possible_variables(table: Table, node: list[str], others: list[str], stamps: list[str]) -> dict[str, list[str]]:
    """The columns that could name the variable in place of a part of the `node`, each with the node that is left."""
    if all(map(_names_node_part, node)):
        return {}
    found = {}
    others = [column for column in others[:_KEYS_WITHIN] if len(table.factorized(column)[1]) > 1]
    for column in others:
        is_part = table.determines(node, column) and len(table.factorized(column)[1]) <= MOST_COMPARED
        if is_part and not _names_node_part(column):
            rest = [
                other for other in others if table.determines(node, other) and not table.determines([other], column)
            ]
            rest = [*(own for own in node if own in rest), *rest]
            if (left := _further_keys(table, stamps, [column], rest)) or not _count_repeats(table, stamps, [column]):
                found[column] = left or [own for own in node if _names_node_part(own)]
    return found


def names_variable(column: str) -> bool:
    """Whether a column is called like `parameter` or `pollutant`."""
    return any(map(_VARIABLE_WORD.fullmatch, words(column)))


def is_text(table: Table, column: str) -> bool:
    """Whether a column holds mostly words."""
    pattern = rf"[-+−\d., eE]*|(?i:n/?a|nan|null)|{TIME_OF_DAY}"
    return table.frame[column].dtype.kind not in "iuf" and share_matching(table.frame[column], pattern) < 0.5


def _node_column(table: Table, others: list[str], stamps: list[str], variable: list[str], has_slots: bool) -> list[str]:
    """The one column that best names the node, or none."""
    frame = table.frame
    others = [column for column in others if not is_another_time(table, column)]

    def kinds(column: str) -> int:
        return len(table.factorized(column)[1])

    named = [column for name in NODE_NAMES if (column := table.find([name])) in others]
    named += [column for column in others[:20] if names_a_node(column) and column not in named]
    if has_slots:  # no column is a reading, and a bare `id` may number the surveys
        named = sorted(dict.fromkeys([*named, *filter(ID_NAME.search, others)]), key=is_counter)
        if variable and kinds(variable[0]) > 1:
            others = [column for column in others if not table.determines([column], variable[0])]
    # Whatever it is called, a column of ids is likely to stand before the time.
    leading = [column for column in frame.columns[:1] if column in others and not is_counter(column)]
    leading = [column for column in leading if share_matching(frame[column], r"\d{3,}|.*[^\W\d].*") == 1]
    if _count_repeats(table, stamps, []) < len(frame) / 4:
        # An id that differs on nearly every row counts rows, not nodes.
        few = [column for column in named if kinds(column) <= max(len(frame) / 2, 1)]
        return (few or [column for column in leading if kinds(column) == 1])[:1]

    if named and kinds(named[0]) < len(frame) and not _count_repeats(table, stamps, [*variable, named[0]]):
        return named[:1]
    labels = [column for column in others if ID_NAME.search(column) or is_text(table, column)]
    if not named:  # a code or a word that is the same on every row tells nothing apart
        labels = [column for column in labels if kinds(column) > 1]
    candidates = list(dict.fromkeys([*named, *labels] or leading))
    if len(candidates) < 2:
        return candidates
    # Of `city` and `id`, the node is the first that tells a time's rows apart.
    repeats = {}
    for column in [column for column in candidates if kinds(column) < len(frame)] or candidates:
        repeats[column] = round(_count_repeats(table, stamps, [*variable, column]) / len(frame), 2)
        if not repeats[column]:
            break
    return [min(repeats, key=repeats.__getitem__)]


def _further_keys(table: Table, stamps: Sequence[str], keys: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The columns, such as a lane or a county, that part series which share the `keys`. None unless they do so fully.

    Any column of readings parts rows too, but it makes far more series than there are rows at one time.
    """
    at_first = repeats = _count_repeats(table, stamps, keys)
    room, found = _ROOM_FOR_NEWCOMERS * _count_series(table, stamps, keys), list[str]()
    candidates = [column for column in candidates if 1 < len(table.factorized(column)[1]) <= room]
    while repeats > at_first / 20:
        left = {
            column: _count_repeats(table, stamps, [*keys, *found, column])
            for column in candidates
            if column not in found and _count_series(table, stamps, [*keys, *found, column]) <= room
        }
        if not left or min(left.values()) == repeats:
            return []
        repeats = min(left.values())
        found.append(min(left, key=left.__getitem__))
    return found


def _names_node_part(column: str) -> bool:
    is_named = names_a_node(column) or plain_name(column) in NODE_NAMES or any(map(_NODE_PART.fullmatch, words(column)))
    return (is_named or bool(ID_NAME.search(column))) and not names_variable(column)


def _lists_measures(table: Table, column: str) -> bool:
    names = [as_label(name) for name in table.factorized(column)[1][:100]]
    return len(measures_in(names)) >= max(2, len(names) / 3)


def _count_repeats(table: Table, stamps: Sequence[str], keys: Sequence[str]) -> int:
    """The number of rows whose time and keys an earlier row has."""
    return len(table.frame) - table.groups([*stamps, *keys])[1]


def _has_doubled_series(table: Table, stamps: Sequence[str], keys: Sequence[str]) -> bool:
    series, moments = table.groups(keys)[0], table.groups([*stamps, *keys])[0]
    repeats = np.bincount(series, pd.Index(moments).duplicated())
    return bool(((repeats >= _FEWEST_REPEATS) & (repeats > _REPEATED_SHARE * np.bincount(series))).any())


def _count_series(table: Table, stamps: Sequence[str], keys: Sequence[str]) -> int:
    """The number of series that the rows need: for each value of the keys, its most rows at one time."""
    (series, count), moments = table.groups(keys), table.groups([*stamps, *keys])[0]
    most = np.zeros(count, np.int64)
    np.maximum.at(most, series, np.bincount(moments)[moments])
    return int(most.sum())
