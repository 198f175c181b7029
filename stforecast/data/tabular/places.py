"""The nodes' coordinates and static facts, from a node table, or from the readings' own columns."""

import logging
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.data.names import (
    HEIGHT_NAMES,
    ID_NAME,
    NODE_NAMES,
    X_NAMES,
    Y_NAMES,
    as_label,
    is_counter,
    match_ids,
    names_a_node,
    report_respelled,
)
from stforecast.data.panel import Coordinates
from stforecast.data.records import Labels
from stforecast.data.tabular.headers import is_number
from stforecast.data.tabular.layout import counts_up
from stforecast.data.tabular.numbers import NumberReader
from stforecast.data.tabular.tables import Sheet, Table
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)

_DEGREES = (
    r"^(?P<before>[NSEWO])? *(?P<minus>[-−])?(?P<degrees>\d{1,3}(?:[.,]\d+)?) *[°º:d ]? *"
    r"(?:(?P<minutes>\d\d?(?:[.,]\d+)?) *['′’:m ]? *(?:(?P<seconds>\d\d?(?:[.,]\d+)?) *(?:[\"″”]|'')?)?)? *"
    r"(?P<after>[NSEWO])?$"
)
_POINTS = (
    r"^\(?(?P<latitude>-?\d\d?\.\d+), *(?P<longitude>-?\d{1,3}\.\d+)\)?$",
    r"^\[(?P<longitude>-?\d{1,3}\.\d+), *(?P<latitude>-?\d\d?\.\d+)\]$",
    r"^POINT *\((?P<longitude>-?\d{1,3}(?:\.\d+)?) +(?P<latitude>-?\d\d?(?:\.\d+)?)\)$",
)


class NodeTable(NamedTuple):
    name: str
    coordinates: Coordinates | None
    facts: pd.DataFrame  # a row for each of the data's nodes, with the table's other columns
    order: np.ndarray  # each row's position among the data's nodes, or -1


def read_node_table(sheet: Sheet, nodes: tuple[str, ...], decimal: str | None = None) -> NodeTable:
    """A node table, joined to the data's nodes by id. Its other rows are not looked at."""
    table = _table_of(sheet)
    degrees = table.degree_columns
    columns = degrees or table.find_pair(X_NAMES, Y_NAMES)
    id_column, order = _id_column(table, nodes, columns)
    table, positions = replace(table, frame=table.frame[order >= 0]), order[order >= 0]
    others = [column for column in table.frame if column not in (id_column, *columns) and not is_counter(column)]
    # What changes from row to row, as readings do, is no fact about a node.
    fixed = [column for column in others if table.determines([id_column], column)]
    facts = _facts(table, positions, len(nodes), fixed, decimal)
    if not columns and len(fixed) < len(others):
        raise InputError(f"{table.name}: a node has several rows that differ. A node table has one for each.")
    if not columns:
        return NodeTable(table.name, None, facts, order)
    places = _places(table, positions, nodes, columns, decimal).drop_duplicates()
    if (twice := places.node.duplicated()).any():
        row = int(twice.idxmax())
        problem = f"{table.quoted(row, id_column)} is listed twice, at different places. Keep one."
        raise table.fault(row, id_column, problem)
    return NodeTable(table.name, _by_node(places, len(nodes), bool(degrees)), facts, order)


def read_places(sheet: Sheet, decimal: str | None = None) -> tuple[tuple[str, ...], Coordinates]:
    """The ids and the coordinates of points that have no sensor. Without ids they are numbered."""
    table = _table_of(sheet)
    if not (columns := table.degree_columns or table.find_pair(X_NAMES, Y_NAMES)):
        raise InputError(
            f"{table.name}: no coordinates among the columns {listing(table.frame)}. "
            "Call two of them latitude and longitude, or x and y."
        )
    table = replace(table, frame=table.frame.dropna(how="all"))
    others = [column for column in table.frame if column not in columns and not is_counter(column)]
    texts = [column for column in others if table.frame[column].astype("str").str.contains(r"[^\W\d]").any()]
    named = [column for name in ("placeid", "place", *NODE_NAMES) if (column := table.find([name]))]
    if id_column := next(iter([*named, *filter(names_a_node, others), *texts]), None):
        ids = tuple(as_label(field) for field in table.frame[id_column])
    else:
        ids = tuple(f"place {row + 1}" for row in range(len(table.frame)))
    places = _places(table, np.arange(len(ids)), ids, columns, decimal)
    coordinates = _by_node(places, len(ids), bool(table.degree_columns))
    faults = {
        "this place has no coordinates. Fill them in, or delete the row": np.isnan(coordinates.points).any(axis=1),
        "this place has no id. Give it one": np.array(ids) == "",
        "this id is listed twice. Give each place its own": pd.Index(ids).duplicated(),
    }
    for (problem, is_faulty), column in zip(faults.items(), (None, id_column, id_column), strict=True):
        if is_faulty.any():
            raise table.fault(int(is_faulty.argmax()), column or columns[0], f"{problem}.")
    if not ids:
        raise InputError(f"{table.name}: it lists no place. Add a row for each.")
    return ids, coordinates


def places_in_readings(
    table: Table, nodes: Labels, place: list[str], decimal: str | None
) -> tuple[Coordinates | None, pd.DataFrame | None]:
    """Each node's first position and height, where a long table has columns for them."""
    whole, table = table, _with_points_split(table)
    columns, height = place if table is whole else table.degree_columns, table.find(HEIGHT_NAMES)
    if not columns and not height:
        return None, None
    owners = np.zeros(len(table.frame), int) if nodes.of_row is None else nodes.of_row
    first = ~table.frame[[*columns, *filter(None, [height])]].assign(**{"\0node": owners}).duplicated().to_numpy()
    table, owners = replace(table, frame=table.frame[first]), owners[first]
    facts = _facts(table, owners, len(nodes.names), [height], decimal) if height else None
    if not columns or (places := _places(table, owners, nodes.names, columns, decimal)).empty:
        return None, facts
    return _by_node(places.drop_duplicates("node"), len(nodes.names), columns == table.degree_columns), facts


def _table_of(sheet: Sheet) -> Table:
    has_header = sum(map(is_number, sheet.first_row)) < 2 or not sheet.first_line
    return _with_points_split(sheet.table() if has_header else _named(sheet))


def _named(sheet: Sheet) -> Table:
    """A table without a header, read as id, latitude and longitude or, if its numbers are larger, x and y."""
    table = sheet.table(header=False)
    if table.frame.shape[1] != 3:
        raise InputError(f"{table.name}: it has no header. Add one that names the id, latitude and longitude columns.")
    reader = NumberReader(table, ["1", "2"])
    first, second = (np.nanmax(np.abs(reader.require(column))) for column in "12")
    names = ["latitude", "longitude"] if max(first, second) <= 360 else ["x", "y"]
    log.warning("%s: it has no header, so its columns are read as node, %s and %s.", table.name, *names)
    return replace(table, frame=table.frame.set_axis(["node", *names], axis=1))


def _with_points_split(table: Table) -> Table:
    """The table with one column's points split in two: `48.85, 2.35`, `[2.35, 48.85]` or `POINT (2.35 48.85)`."""
    if table.degree_columns:
        return table
    for column, field in table.frame.iloc[0, :30].items():
        if pattern := next((point for point in _POINTS if isinstance(field, str) and re.match(point, field)), None):
            codes, distinct = table.factorized(column)
            points = pd.Series(distinct, dtype="str").str.extract(pattern).astype(float).iloc[codes]
            split = {name: points[name].to_numpy() for name in ("latitude", "longitude")}
            return replace(table, frame=table.frame.drop(columns=column).assign(**split))
    return table


def _id_column(table: Table, nodes: tuple[str, ...], coordinates: list[str]) -> tuple[str, np.ndarray]:
    """The column that names the most nodes, and each row's node. Row numbers come last, as they match by luck."""
    named = [column for name in NODE_NAMES if (column := table.find([name]))]
    candidates = [column for column in dict.fromkeys([*named, *table.frame]) if column not in coordinates]
    ids = {column: [as_label(field) for field in table.frame[column]] for column in candidates}
    # A spreadsheet turns the id 007 into 7. Any column of numbers might match so, hence only those named like ids.
    as_numbers = {column: column in named or names_a_node(column) for column in candidates}
    positions = {column: match_ids(ids[column], nodes, as_numbers[column]) for column in candidates}
    counters = {column for column in candidates if is_counter(column) and counts_up(table.frame[column])} - {*named}
    ranks = {
        column: (column not in counters, len({*found} - {-1}), column in named)
        for column, found in positions.items()
        if (found >= 0).any()
    }
    if not ranks:
        raise InputError(
            f"{table.name}: no column holds the data's node ids, such as {listing(nodes[:3])}. "
            "Add one with the ids spelled as in the data."
        )
    best, *rivals = (column for column, rank in ranks.items() if rank == max(ranks.values()))
    if best not in named and any((positions[rival] != positions[best]).any() for rival in rivals):
        raise InputError(
            f"{table.name}: {listing([best, *rivals])} could each be the node ids. Call the right one node."
        )
    log.info("%s: node ids are in %r.", table.name, best)
    report_respelled(table.name, ids[best], positions[best], nodes)
    return best, positions[best]


def _places(
    table: Table, positions: np.ndarray, nodes: tuple[str, ...], columns: list[str], decimal: str | None
) -> pd.DataFrame:
    reader = NumberReader(table, columns, _mark_of_degrees(table) or decimal)
    spelled = [_compass_degrees(table, column) for column in columns]
    first, second = (
        reader.require(column) if degrees is None else degrees for column, degrees in zip(columns, spelled, strict=True)
    )
    for column, degrees, limit in zip(table.degree_columns, (first, second), (90, 360), strict=False):
        if (beyond := np.abs(degrees) > limit).any():
            row = int(beyond.argmax())
            problem = f"{degrees[row]:g} for node {nodes[positions[row]]!r} is beyond ±{limit} degrees."
            raise table.fault(row, column, f"{problem} Check that latitude and longitude are not swapped.")
    return pd.DataFrame({"node": positions, "first": first, "second": second}).dropna()


def _mark_of_degrees(table: Table) -> str | None:
    """The decimal mark that a table's degrees show, since those have no thousands."""
    fields = [table.frame[column].astype("str") for column in table.degree_columns]
    return next((mark for mark in ",." if any(own.str.contains(mark, regex=False).any() for own in fields)), None)


def _compass_degrees(table: Table, column: str) -> np.ndarray | None:
    """The degrees in a column written like 48°51'18N, 48 51 18 or 3.5W, or None for one of plain numbers."""
    fields = table.frame[column].astype("str").fillna("").str.strip()
    if not fields.str.contains(r"[°º:]|\d \d\d?\b|^[NSEWO] ?\d|[\d '\"][NSEWO]$").any():
        return None
    parts = fields.str.extract(_DEGREES)
    amounts = parts[["degrees", "minutes", "seconds"]].replace(",", ".", regex=True).astype(float)
    side = parts.before.fillna(parts.after)
    # O is east in German and Dutch, and west in French and Spanish.
    unread = (amounts.degrees.isna() & (fields != "")) | (amounts.iloc[:, 1:] >= 60).any(axis=1) | (side == "O")
    if unread.any():
        row = int(unread.to_numpy().argmax())
        raise table.fault(
            row, column, f"{table.quoted(row, column)} is not understood. Write it like -3.5 or 3°30'00W."
        )
    degrees = amounts.degrees + amounts.minutes.fillna(0) / 60 + amounts.seconds.fillna(0) / 3600
    return np.where(parts.minus.notna() | side.isin(["S", "W"]), -degrees, degrees)


def _by_node(places: pd.DataFrame, count: int, geographic: bool) -> Coordinates:
    return Coordinates(places.set_index("node").reindex(range(count)).to_numpy(float), geographic)


def _facts(table: Table, positions: np.ndarray, count: int, columns: list[str], decimal: str | None) -> pd.DataFrame:
    """These columns with a row a node: numbers where a column holds nothing else, and otherwise text."""
    facts: dict[str, object] = {}
    for column in columns:
        try:
            facts[column] = _numbers(table, column, decimal)
        except InputError as error:
            facts[column] = fields = [as_label(field) or None for field in table.frame[column]]
            given = [field for field in fields if field]
            if 2 * sum(map(is_number, given)) > len(given) and not (ID_NAME.search(column) or names_a_node(column)):
                log.warning("%r is taken for text. If it holds numbers: %s", column, error)
    frame = pd.DataFrame(facts, positions)
    return frame[~frame.index.duplicated()].reindex(range(count))


def _numbers(table: Table, column: str, decimal: str | None) -> np.ndarray:
    """A column's numbers. Where the mark in one like 1,053 could be either, the coordinates settle it."""
    try:
        reader = NumberReader(table, [column], decimal)
    except InputError:
        reader = NumberReader(table, [column], _mark_of_degrees(table))
    return reader.require(column)
