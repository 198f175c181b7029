"""Columns that each stand for a variable and a node: under two header rows, or named like `BASEL_temp`.

The two are joined into one label, so that the table is like any other until it is stacked.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from stforecast.data.names import lists_nodes, measures_in, split_unit
from stforecast.data.tabular.headers import are_units, is_date, is_number
from stforecast.data.tabular.tables import Table, is_remark
from stforecast.errors import InputError

_JOINT = "\x1f"
_SEPARATORS = ("_", " ", ".", "-", ":", "/", "|")


def joined_levels(name: str, titles: Sequence[str], pairs: Sequence[Sequence[str]]) -> list[str]:
    """A label for each column's pair. `titles` are the levels' own names."""
    levels = list(zip(*filter(all, pairs), strict=True))
    found = [at for at, title in enumerate(titles) if lists_nodes(title)]
    found = found or [at for at, level in enumerate(levels) if not measures_in(level)]
    if len(titles) != 2 or len(found) != 1:
        raise InputError(f"{name}: its header has several levels. Keep two: one of variables, and one called node.")
    return [_JOINT.join(pair[:: 1 if found[0] else -1]) if all(pair) else "".join(pair) for pair in pairs]


def two_row_header(name: str, rows: list[list[str]], line: int) -> tuple[int, list[str]] | None:
    """The last line and the labels, if the header that was found on this line is one level of two.

    It is if its names repeat, or if pandas' row with the name of the index follows the two.
    """
    header = [label for label in rows[line - 1] if label and not is_remark(label)]
    for top in range(max(line - 2, 0), min(line, len(rows) - 2)):
        upper, lower, below = rows[top : top + 3]
        if not _may_be_levels(upper, lower):
            continue
        names_index = not any(below[1:]) and not is_date(below[0])
        spread = pd.Series(upper[1:]).replace("", None).ffill().fillna("").tolist()  # over merged fields
        pairs = [(over if under else own, under) for over, own, under in zip(spread, upper[1:], lower[1:], strict=True)]
        is_of_pandas = names_index and len({*spread}) < len(spread) and (not lower[0] or lists_nodes(lower[0]))
        repeats = len({*header}) < len(header) and (names_index or is_date(below[0]))
        if (is_of_pandas or repeats) and len({*pairs}) == len(pairs):
            index = below[0] if names_index and below[0] else "time"
            return top + 2 + names_index, [index, *joined_levels(name, [upper[0], lower[0]], pairs)]
    return None


def _may_be_levels(upper: list[str], lower: list[str]) -> bool:
    """Whether two rows could be levels: ids may be numbers, but the names of variables are not."""
    if any(is_date(row[0]) or are_units(row) for row in (upper, lower)):
        return False
    return any(upper[1:]) and any(lower[1:]) and not all(any(map(is_number, row)) for row in (upper, lower))


def possible_patterns(columns: Sequence[str]) -> dict[str, tuple[list[str], list[str]]]:
    """The values of data.pattern under which nearly all columns name a node and a variable, and those names."""
    found = {}
    for separator in _SEPARATORS:
        pairs = _split_names(columns, separator, ())
        left, right = (list(dict.fromkeys(pair[side] for pair in pairs.values())) for side in (0, 1))
        if len(pairs) > 0.8 * len(columns) and all(1 < len(side) < 0.75 * len(pairs) for side in (left, right)):
            found[f"{{node}}{separator}{{variable}}"] = left, right
            found[f"{{variable}}{separator}{{node}}"] = right, left
    return found


def with_names_split(
    table: Table, pattern: str, stamps: Sequence[str], unit_row: Mapping[str, str], known: Collection[str]
) -> Table:
    """The table with the columns that fit data.pattern labelled for stacking. `known` are nodes and variables."""
    separator = re.sub("{node}|{variable}", "", pattern)
    labels = {}
    for column, pair in _split_names([own for own in table.frame if own not in stamps], separator, known).items():
        variable, node = pair[::-1] if pattern.startswith("{node}") else pair
        unit = unit_row.get(column) or split_unit(column)[1]
        labels[column] = f"{variable} ({unit}){_JOINT}{node}" if unit else f"{variable}{_JOINT}{node}"
    if not labels:
        raise InputError(f"{table.name}: no two columns are named like {pattern}. Check data.pattern.")
    return replace(table, frame=table.frame.rename(columns=labels))


def _split_names(columns: Sequence[str], separator: str, known: Collection[str]) -> dict[str, tuple[str, str]]:
    """Each name's two halves. `PORT_ASH_temp_mean` is cut where the halves are known, or else recur most."""
    cuts = {}
    for column in columns:
        parts = split_unit(column)[0].split(separator, 20)
        halves = (
            (separator.join(parts[:at]).strip(), separator.join(parts[at:]).strip()) for at in range(1, len(parts))
        )
        cuts[column] = [pair for pair in halves if all(pair)]
    lefts, rights = (Counter(pair[side] for pairs in cuts.values() for pair in pairs) for side in (0, 1))

    def support(pair: tuple[str, str]) -> tuple[int, int]:
        return (pair[0] in known) + (pair[1] in known), lefts[pair[0]] * rights[pair[1]]

    best = {column: max(pairs, key=support) for column, pairs in cuts.items() if pairs}
    return {column: pair for column, pair in best.items() if support(pair) > (0, 1)}


def stacked(table: Table) -> Table:
    """The table with a row for each node, and a column for each variable."""
    paired = [column for column in table.frame.columns.tolist() if _JOINT in column]
    if not paired:
        return table
    levels = pd.MultiIndex.from_tuples([column.split(_JOINT, 1) for column in paired])
    readings = table.frame[paired].set_axis(levels, axis=1).stack(1)
    lines, nodes = (readings.index.get_level_values(level) for level in (0, 1))
    others = table.frame.drop(columns=paired).loc[lines].assign(node=nodes)
    return replace(table, frame=others.assign(**{name: fields.array for name, fields in readings.items()}))
