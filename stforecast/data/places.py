"""Where the nodes are: coordinates from a node table, or from the readings' own columns."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from stforecast.data.layout import LATITUDE_NAMES, LONGITUDE_NAMES, NODE_NAMES, is_counter
from stforecast.data.numbers import NumberReader
from stforecast.data.panel import Coordinates
from stforecast.data.records import Records
from stforecast.data.tables import Table, as_label, match_ids
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)


def read_coordinates(table: Table, nodes: tuple[str, ...], decimal: str | None = None) -> Coordinates:
    """Join a node table to the data's nodes by id. Its other rows are not looked at."""
    degrees = _degree_columns(table)
    planar = [column for names in (("x", "easting"), ("y", "northing")) if (column := table.find(names))]
    columns = degrees or planar
    if len(columns) < 2:
        raise InputError(
            f"{table.name}: no coordinates among the columns {listing(table.frame)}. "
            "Call two of them latitude and longitude, or x and y."
        )
    id_column, positions = _id_column(table, nodes, columns)
    table, positions = replace(table, frame=table.frame[positions >= 0]), positions[positions >= 0]
    places = _places(table, positions, nodes, columns, decimal).drop_duplicates()
    if (twice := places.node.duplicated()).any():
        row = int(twice.idxmax())
        problem = f"{table.cell(row, id_column)} is listed twice, at different places. Keep one."
        raise table.fault(row, id_column, problem)
    return _joined(table.name, places, nodes, bool(degrees))


def coordinates_in_readings(records: list[Records], nodes: tuple[str, ...], decimal: str | None) -> Coordinates | None:
    """Each node's first position, where a long table has latitude and longitude columns."""
    found = [
        _places(part.table, part.nodes.set_categories(nodes).codes, nodes, columns, decimal).drop_duplicates("node")
        for part in records
        if (columns := _degree_columns(part.table))
    ]
    if not any(map(len, found)):
        return None
    return _joined(records[0].table.name, pd.concat(found).drop_duplicates("node"), nodes, geographic=True)


def _degree_columns(table: Table) -> list[str]:
    columns = [column for names in (LATITUDE_NAMES, LONGITUDE_NAMES) if (column := table.find(names))]
    return columns if len(columns) == 2 else []


def _id_column(table: Table, nodes: tuple[str, ...], coordinates: list[str]) -> tuple[str, np.ndarray]:
    """The column that names the most nodes, and each row's node. Row numbers come last, as they match by luck."""
    named = [column for name in NODE_NAMES if (column := table.find([name]))]
    candidates = [column for column in dict.fromkeys([*named, *table.frame]) if column not in coordinates]
    positions = {column: match_ids([as_label(cell) for cell in table.frame[column]], nodes) for column in candidates}
    ranks = {
        column: (column in named or not _numbers_rows(table, column), len({*found} - {-1}), column in named)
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
    return best, positions[best]


def _numbers_rows(table: Table, column: str) -> bool:
    return is_counter(column) and (np.diff(pd.to_numeric(table.frame[column], errors="coerce")) == 1).all()


def _places(
    table: Table, positions: np.ndarray, nodes: tuple[str, ...], columns: list[str], decimal: str | None
) -> pd.DataFrame:
    reader = NumberReader(table, columns, decimal)
    first, second = (reader.require(column) for column in columns)
    for column, degrees, limit in zip(_degree_columns(table), (first, second), (90, 360), strict=False):
        if (beyond := np.abs(degrees) > limit).any():
            row = int(beyond.argmax())
            problem = f"{degrees[row]:g} for node {nodes[positions[row]]!r} is beyond ±{limit} degrees."
            raise table.fault(row, column, f"{problem} Check that latitude and longitude are not swapped.")
    return pd.DataFrame({"node": positions, "first": first, "second": second}).dropna()


def _joined(source: str, places: pd.DataFrame, nodes: tuple[str, ...], geographic: bool) -> Coordinates:
    points = places.set_index("node").reindex(range(len(nodes))).to_numpy(float)
    if unplaced := [node for node, point in zip(nodes, points, strict=True) if np.isnan(point).any()]:
        log.warning("%s: no coordinates for %s.", source, listing(unplaced))
    return Coordinates(points, geographic)
