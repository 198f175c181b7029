"""Where the nodes are: coordinates from a node table, or from the readings' own columns."""

import logging

import numpy as np
import pandas as pd

from stforecast.data.layout import LATITUDE_NAMES, LONGITUDE_NAMES, NODE_NAMES
from stforecast.data.numbers import NumberReader
from stforecast.data.panel import Coordinates
from stforecast.data.records import Records
from stforecast.data.tables import Table, as_label
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)


def read_coordinates(table: Table, nodes: tuple[str, ...], decimal: str | None = None) -> Coordinates:
    """Join a node table to the data's nodes by id."""
    degrees = _degree_columns(table)
    planar = [column for names in (("x", "easting"), ("y", "northing")) if (column := table.find(names))]
    columns = degrees or planar
    if len(columns) < 2:
        raise InputError(
            f"{table.name}: no coordinates among the columns {listing(table.frame)}. "
            "Call two of them latitude and longitude, or x and y."
        )
    id_column = _id_column(table, nodes, columns)
    places = _places(table, table.ids(id_column), columns, bool(degrees), decimal).drop_duplicates()
    places = places[places.id.isin(nodes)]
    if (twice := places.id.duplicated()).any():
        row = int(twice.idxmax())
        raise table.fault(
            row, id_column, f"{table.cell(row, id_column)} is listed twice, at different places. Keep one."
        )
    return _joined(table.name, places, nodes, bool(degrees))


def coordinates_in_readings(records: list[Records], nodes: tuple[str, ...], decimal: str | None) -> Coordinates | None:
    """Each node's first position, where a long table has latitude and longitude columns."""
    found = [
        _places(part.table, part.nodes, columns, True, decimal).drop_duplicates("id")
        for part in records
        if (columns := _degree_columns(part.table))
    ]
    places = pd.concat(found).drop_duplicates("id") if found else []
    return _joined(records[0].table.name, places, nodes, True) if len(places) else None


def _degree_columns(table: Table) -> list[str]:
    columns = [column for names in (LATITUDE_NAMES, LONGITUDE_NAMES) if (column := table.find(names))]
    return columns if len(columns) == 2 else []


def _id_column(table: Table, nodes: tuple[str, ...], coordinates: list[str]) -> str:
    """The column that names the most nodes, whatever it is called. A telling name settles a tie."""
    named = [column for name in NODE_NAMES if (column := table.find([name]))]
    candidates = [column for column in [*named, *table.frame] if column not in coordinates]
    matches = {column: len(set(nodes).intersection(map(as_label, table.frame[column]))) for column in candidates}
    if not any(matches.values()):
        raise InputError(
            f"{table.name}: no column holds the data's node ids, such as {listing(nodes[:3])}. "
            "Add one with the ids spelled exactly as in the data."
        )
    return max(matches, key=matches.__getitem__)


def _places(
    table: Table, ids: pd.Categorical, columns: list[str], geographic: bool, decimal: str | None
) -> pd.DataFrame:
    reader = NumberReader(table, columns, decimal)
    first, second = (reader.require(column) for column in columns)
    for column, degrees, limit in zip(columns, (first, second), (90, 360), strict=True):
        if geographic and (beyond := np.abs(degrees) > limit).any():
            row = int(beyond.argmax())
            problem = f"{degrees[row]:g} for node {ids[row]!r} is beyond ±{limit} degrees."
            raise table.fault(row, column, f"{problem} Check that latitude and longitude are not swapped.")
    return pd.DataFrame({"id": ids, "first": first, "second": second}).dropna()


def _joined(source: str, places: pd.DataFrame, nodes: tuple[str, ...], geographic: bool) -> Coordinates:
    points = places.astype({"id": "str"}).set_index("id").reindex(nodes).to_numpy(float)
    if unplaced := [node for node, point in zip(nodes, points, strict=True) if np.isnan(point).any()]:
        log.warning("%s: no coordinates for %s.", source, listing(unplaced))
    return Coordinates(points, geographic)
