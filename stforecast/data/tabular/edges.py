"""Read a graph from an edge list or a square matrix."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.data.names import as_label, match_ids, plain_name, report_respelled, words
from stforecast.data.tabular.headers import is_number
from stforecast.data.tabular.numbers import NumberReader
from stforecast.data.tabular.tables import Sheet, Table
from stforecast.errors import InputError, listing, question

log = logging.getLogger(__name__)

_SOURCE_WORDS = ("source", "from", "src", "origin", "upstream", "sourceid", "fromid", "fromnode")
_TARGET_WORDS = ("target", "to", "dst", "destination", "downstream", "targetid", "toid", "tonode")
_WEIGHT_WORDS = ("weight", "similarity")
_DISTANCE_WORDS = ("distance", "dist", "cost", "length", "km", "miles")
_WIDEST_LIST = 20
_KINDS = {kind.capitalize(): {"graph.edge_values": kind} for kind in ("weights", "distances")}


class EdgeList(NamedTuple):
    pairs: np.ndarray  # [2, edge], positions in the data's nodes
    amounts: np.ndarray  # [edge]
    are_distances: bool  # or else weights


def read_edges(
    sheet: Sheet, nodes: tuple[str, ...], order: Sequence[str] = (), decimal: str | None = None, values: str = "auto"
) -> EdgeList:
    """Join the edges to the data's nodes by id. `order` gives the ids of a matrix that has none.

    `values` is the setting graph.edge_values.
    """
    if columns := _end_columns(sheet, nodes):
        ends, amounts, kind = _listed(sheet.table(), columns, decimal, values)
    elif matrix := _matrix(sheet, nodes, order, decimal):
        ids, square = matrix
        kind = _kind_of_amounts(sheet, square.diagonal(), square[~np.eye(len(square), dtype=bool)], values)
        linked = np.nonzero((square > 0) & np.isfinite(square))
        ends, amounts = [np.array(ids, object)[end] for end in linked], square[linked]
    else:
        ends, amounts, kind = _unnamed_list(sheet, nodes, decimal, values)
    positions = match_ids(both := np.concatenate(ends), nodes, as_numbers=True)
    report_respelled(sheet.name, both.tolist(), positions, nodes)
    pairs = positions.reshape(2, -1)
    known = (pairs >= 0).all(axis=0)
    if pairs.size and not known.any():
        raise InputError(
            f"{sheet.name}: no edge joins two of the data's nodes. It has ids like {ends[0][0]!r}, and the data has "
            f"{listing(nodes[:3])}. Spell them alike."
        )
    if not known.all():
        strangers = sorted({*ends[0][pairs[0] < 0], *ends[1][pairs[1] < 0]})
        log.warning(
            "%s: left out %d edges of %s, which have no readings.", sheet.name, (~known).sum(), listing(strangers)
        )
    return EdgeList(pairs[:, known], amounts[known], kind == "distances")


def _end_columns(sheet: Sheet, nodes: tuple[str, ...]) -> list[str]:
    """An edge list's two columns of ids: by their names, or else the first two, if their header is no id or number."""
    header = sheet.first_row[:_WIDEST_LIST]
    source, target = _column_with(_SOURCE_WORDS, header), _column_with(_TARGET_WORDS, header)
    if source and target and (match_ids([source, target], nodes) < 0).any():
        return [source, target]
    is_named = all(field and not is_number(field) for field in header[:2]) and (match_ids(header[:2], nodes) < 0).all()
    firsts = [[as_label(field) for field in fields] for _, fields in sheet.body.iloc[:, :2].items()] if is_named else []
    return header[:2] if len(firsts) == 2 and all((match_ids(ids, nodes) >= 0).any() for ids in firsts) else []


def _column_with(wanted: Sequence[str], columns: Sequence[str]) -> str | None:
    """The column that is called by one of these words, or else that starts or ends with one, like `from_sensor`."""
    whole = (column for word in wanted for column in columns if plain_name(column) == word)
    partly = (column for word in wanted for column in columns if word in (*words(column)[:1], *words(column)[-1:]))
    return next(chain(whole, partly), None)


def _listed(table: Table, ends: list[str], decimal: str | None, kind: str) -> tuple[list[np.ndarray], np.ndarray, str]:
    others = [other for other in table.frame if other not in ends and {*words(other)[-1:]} - {"id", "index"}]
    weight, distance = _column_with(_WEIGHT_WORDS, others), _column_with(_DISTANCE_WORDS, others)
    column = (distance or weight) if kind == "distances" else (weight or distance)
    if column is None:
        reader = NumberReader(table, others, decimal)
        column = next((other for other in others if reader.read(other) is not None), None)
        if column and kind == "auto":
            raise question(f"{table.name}: {column!r} could be a weight or a distance.", _KINDS)
    if kind == "auto" or column is None:
        kind = "distances" if column and column == distance else "weights"
    return [np.asarray(table.ids(end), object) for end in ends], _amounts(table, column, decimal), kind


def _unnamed_list(
    sheet: Sheet, nodes: tuple[str, ...], decimal: str | None, kind: str
) -> tuple[list[np.ndarray], np.ndarray, str]:
    table = sheet.table(header=False)
    starts_with_node = (match_ids(sheet.first_row[:2], nodes) >= 0).any()
    if not sheet.first_line or table.frame.shape[1] not in (2, 3) or not starts_with_node:
        raise InputError(
            f"{sheet.name}: give a square matrix, or an edge list whose header has source, target, and weight or "
            f"distance. This table has {len(table.frame)} rows of {table.frame.shape[1]} cells, and starts with "
            f"{listing(sheet.first_row)}."
        )
    source, target, *rest = table.frame
    ends = [np.asarray(table.ids(end), object) for end in (source, target)]
    amounts, loops = _amounts(table, next(iter(rest), None), decimal), ends[0] == ends[1]
    return ends, amounts, _kind_of_amounts(sheet, amounts[loops], amounts[~loops], kind, listed=True)


def _amounts(table: Table, column: str | None, decimal: str | None) -> np.ndarray:
    if column is None:
        return np.ones(len(table.frame))
    amounts = NumberReader(table, [column], decimal).require(column)
    if (faulty := ~(amounts >= 0)).any():
        row = int(faulty.argmax())
        raise table.fault(row, column, f"{table.quoted(row, column)} must be a number of zero or more. Correct it.")
    return amounts


def _matrix(
    sheet: Sheet, nodes: tuple[str, ...], order: Sequence[str], decimal: str | None
) -> tuple[Sequence[str], np.ndarray] | None:
    """A square table's ids and numbers. The ids may be above it, above and beside it, or absent."""
    table = sheet.table(header=False)
    rows, width = table.frame.shape
    top = [field for field in sheet.first_row if field][-width:]
    body = table.frame.iloc[1:] if sheet.first_line else table.frame
    ids: Sequence[str] = ()
    if len(body) == width - 1 and (lines := _labelled_lines(sheet, top[1 - width :], body, nodes)) is not None:
        ids = top[1 - width :]
        body = body.iloc[lines, 1:]
        if ids == list(map(str, range(len(ids)))) and (match_ids(ids, nodes) < 0).any():
            ids = ()  # pandas' own numbering
    elif len(body) == width and len(set(top)) == width and (match_ids(top, nodes) >= 0).mean() > 0.5:
        ids = top
    elif len(body) == width and top == list(map(str, range(width))):
        pass
    elif rows == width and (width > 3 or not (match_ids(top[:2], nodes) >= 0).all() or len(nodes) == width):
        body = table.frame
    else:
        return None
    if len(ids or order) != len(body):
        raise InputError(
            f"{sheet.name}: this matrix of {len(body)} rows has no ids, and "
            + (f"the data has {len(order)} nodes. " if order else "a long table gives its nodes no order. ")
            + "Put the ids in a header row, or give a node table in the matrix's order with --nodes."
        )
    if not ids:
        log.info("%s: its rows are taken to be the nodes %s, in that order.", sheet.name, listing(order, 3))
    body = body.set_axis(list(ids), axis=1) if ids else body
    table = replace(table, frame=body.replace(r"(?i)^inf(?:inity)?$", np.nan, regex=True).replace(np.inf, np.nan))
    reader = NumberReader(table, list(body), decimal)
    square = np.column_stack([reader.require(column) for column in body])
    if (square < 0).any():
        row, column = np.argwhere(square < 0)[0]
        raise table.fault(row, body.columns[column], "weights and distances cannot be negative. Correct it.")
    return ids or order, square


def _labelled_lines(sheet: Sheet, above: list[str], body: pd.DataFrame, nodes: tuple[str, ...]) -> np.ndarray | None:
    """Each column's row, if the ids stand above and beside the matrix."""
    beside = [as_label(field) for field in body.iloc[:, 0]]
    if not len({*above}) == len({*beside}) == len(beside):
        return None
    # A bare symmetric matrix has the same numbers along its two edges too, but it has one in its corner.
    corner = sheet.first_row[0]
    if (is_number(corner) or corner.casefold() in ("nan", "inf")) and (match_ids(above, nodes) < 0).any():
        return None
    lines = match_ids(above, beside)
    if (lines < 0).any() and (lines >= 0).mean() > 0.5:
        raise InputError(
            f"{sheet.name}: {listing(np.array(above)[lines < 0])} heads a column of this matrix, but no row. "
            "Spell the ids above it and beside it alike."
        )
    return lines if (lines >= 0).all() else None


def _kind_of_amounts(sheet: Sheet, loops: np.ndarray, others: np.ndarray, kind: str, listed: bool = False) -> str:
    """A node is at no distance from itself, and weighs most to itself or nothing."""
    if kind != "auto":
        return kind
    links = others[others > 0]
    if (loops > 0).any() or not len(links) or links.min() == links.max():
        return "weights"
    is_complete = len(links) > 0.9 * np.isfinite(others).sum()
    if links.max() > 1 and is_complete and len(loops):
        return "distances"
    if hint := re.search("dist|weight", sheet.label, re.IGNORECASE):
        return "distances" if hint[0].lower() == "dist" else "weights"
    if links.max() <= 1 and not is_complete and not listed:
        return "weights"
    raise question(f"{sheet.name}: its numbers could be weights or distances.", _KINDS)
