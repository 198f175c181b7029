"""Read all that a job names: the readings, the node table and the edges."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.settings import Settings
from stforecast.data.detected import DetectedFormat
from stforecast.data.named import NAMED_SETS
from stforecast.data.panel import Coordinates, Panel
from stforecast.data.readings import read_panel
from stforecast.data.selection import in_region
from stforecast.data.tabular.places import NodeTable, read_node_table
from stforecast.data.tabular.sheets import read_sheet
from stforecast.data.tabular.tables import Sheet
from stforecast.errors import InputError, listing, log_notices

log = logging.getLogger(__name__)

_FAR_DEGREES, _FAR_METRES = 5, 10_000


class SensorData(NamedTuple):
    panel: Panel  # with the node table's coordinates and facts
    detected: DetectedFormat
    edges: Sheet | None


def read_sources(settings: Settings, tables: Mapping[str, Any] | None = None) -> SensorData:
    """The data of a job. `tables` stand in for the paths under `data.files`, `data.nodes` and `data.edges`."""
    sources = settings.flat() | dict(tables or {})
    graph_parts = {part: sources[f"data.{part}"] for part in ("nodes", "edges")}
    for name in NAMED_SETS.keys() & settings.data.files:
        log.info("%s holds %s.", name, NAMED_SETS[name].about)
        if all(source is None for source in graph_parts.values()):
            graph_parts |= dict.fromkeys(NAMED_SETS[name].parts.keys() & graph_parts.keys(), name)
    # The small files come first, so that a wrong path does not have to wait for the readings.
    encoding = settings.data.encoding
    nodes, edges = (None if own is None else read_sheet(own, part, encoding) for part, own in graph_parts.items())
    panel, detected = read_panel(sources["data.files"], settings.data, split=settings.split)
    log_notices(panel.notices)
    at_hand = [] if panel.coordinates else detected.undated
    decimal = settings.data.decimal
    table = read_node_table(nodes, panel.nodes, decimal) if nodes else _node_table_among(at_hand, panel, settings)
    if table is None:
        return SensorData(_in_region(without_null_island(panel), settings), detected, edges)
    if nodes and not (table.coordinates or panel.coordinates or edges) and settings.graph.kind in ("auto", "nearest"):
        raise InputError(
            f"{table.name}: no coordinates among the columns {listing(nodes.first_row)}. Call two of them latitude "
            "and longitude, or x and y. To do without them, add --set graph.kind=correlation."
        )
    if not detected.order and np.array_equal(np.sort(table.order), np.arange(len(panel.nodes))):
        detected = replace(detected, order=tuple(panel.nodes[position] for position in table.order))
    facts = pd.concat([table.facts, panel.facts], axis=1)
    facts = facts.loc[:, ~facts.columns.duplicated()]
    panel = replace(panel, coordinates=table.coordinates or panel.coordinates, facts=facts)
    return SensorData(_in_region(without_null_island(panel), settings), detected, edges)


def _in_region(panel: Panel, settings: Settings) -> Panel:
    """The nodes in data.region. A grid has been cut to it already, but a table's places may come from another."""
    if (region := settings.data.region) is None:
        return panel
    if not (places := panel.coordinates):
        raise InputError(f"{panel.source}: data.region is set, but the nodes have no coordinates. Give --nodes.")
    inside = np.flatnonzero(
        in_region(panel.source, places.points[:, 0], places.points[:, 1], places.geographic, region)
    )
    return panel if len(inside) == len(panel.nodes) else panel.of_nodes(inside)


def without_null_island(panel: Panel) -> Panel:
    """The panel with no place for the nodes at 0, 0, if the others are far from there: exports write that for none."""
    if panel.grid or not panel.coordinates:
        return panel
    points, geographic = panel.coordinates.points, panel.coordinates.geographic
    is_null = (points == 0).all(axis=1)
    others = points[~is_null & np.isfinite(points).all(axis=1)]
    if not is_null.any() or not len(others):
        return panel
    spacing = np.hypot(*np.ptp(others, axis=0)) / np.sqrt(len(others))
    if np.hypot(*others.T).min() < max(3 * spacing, _FAR_DEGREES if geographic else _FAR_METRES):
        return panel
    log.warning("%s: 0, 0 is taken for no place, at %s.", panel.source, listing(np.array(panel.nodes)[is_null]))
    return replace(panel, coordinates=Coordinates(np.where(is_null[:, None], np.nan, points), geographic))


def without_empty_cells(panel: Panel, training_steps: int) -> Panel:
    """Cells of a grid that have no reading in the training period, such as land in a field of the sea, are no nodes."""
    if panel.grid is None:
        return panel
    measured = [index for index, name in enumerate(panel.variables) if name not in panel.future]
    kept = np.flatnonzero(panel.period(range(training_steps)).counts()[:, measured].any(axis=1))
    if len(kept) == len(panel.nodes):
        return panel
    log.info("%s: left out %d cells that have no reading.", panel.source, len(panel.nodes) - len(kept))
    return panel.of_nodes(kept)


def _node_table_among(sheets: list[Sheet], panel: Panel, settings: Settings) -> NodeTable | None:
    """The first sheet that places the nodes, as a folder or a workbook of readings often has one."""
    for sheet in sheets:
        with suppress(InputError):
            if (table := read_node_table(sheet, panel.nodes, settings.data.decimal)).coordinates:
                log.info("%s is taken for the node table (--nodes overrides this).", table.name)
                return table
    return None
