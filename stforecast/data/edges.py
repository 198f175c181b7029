"""Read an edge list."""

import logging
from typing import NamedTuple

import numpy as np

from stforecast.data.numbers import NumberReader
from stforecast.data.tables import Table, match_ids, plain_name
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)

_SOURCE_NAMES = ("source", "from", "src", "origin", "sourceid", "fromid", "fromnode")
_TARGET_NAMES = ("target", "to", "dst", "destination", "targetid", "toid", "tonode")
_WEIGHT_NAMES = ("weight", "similarity")
_DISTANCE_NAMES = ("distance", "dist", "cost", "length", "km", "distancekm", "distancem", "miles")


class EdgeList(NamedTuple):
    pairs: np.ndarray  # [2, edge], positions in the data's nodes
    amounts: np.ndarray  # [edge]
    are_distances: bool  # or else weights


def read_edges(table: Table, nodes: tuple[str, ...], decimal: str | None = None) -> EdgeList:
    """Join an edge list to the data's nodes by id."""
    source, target = table.find(_SOURCE_NAMES), table.find(_TARGET_NAMES)
    if not source or not target:
        raise InputError(
            f"{table.name}: an edge list needs a header with source, target, and weight or distance. "
            f"This one has {listing(table.frame)}."
        )
    weight, distance = table.find(_WEIGHT_NAMES), table.find(_DISTANCE_NAMES)
    amounts = _amounts(table, weight or distance, [source, target], decimal)
    ends = [table.ids(column).astype("str") for column in (source, target)]
    pairs = np.stack([match_ids(ids, nodes) for ids in ends])
    known = (pairs >= 0).all(axis=0)
    if not known.any():
        raise InputError(
            f"{table.name}: no edge joins two of the data's nodes. It has ids like {ends[0][0]!r}, and the data has "
            f"{listing(nodes[:3])}. Spell them alike."
        )
    if not known.all():
        strangers = sorted({*ends[0][pairs[0] < 0], *ends[1][pairs[1] < 0]})
        log.warning(
            "%s: left out %d edges of %s, which have no readings.", table.name, (~known).sum(), listing(strangers)
        )
    return EdgeList(pairs[:, known], amounts[known], are_distances=weight is None and distance is not None)


def _amounts(table: Table, column: str | None, ends: list[str], decimal: str | None) -> np.ndarray:
    if column is None:
        others = [other for other in table.frame if other not in ends and plain_name(other) not in ("", "id", "index")]
        reader = NumberReader(table, others, decimal)
        if numeric := [other for other in others if reader.read(other) is not None]:
            raise InputError(f"{table.name}: {numeric[0]!r} could be a weight or a distance. Call it one of the two.")
        return np.ones(len(table.frame))
    amounts = NumberReader(table, [column], decimal).require(column)
    if (faulty := ~(amounts >= 0)).any():
        row = int(faulty.argmax())
        raise table.fault(row, column, f"{table.cell(row, column)} must be a number of zero or more. Correct it.")
    return amounts
