"""The Survey: tables of the network as it is now, and how that differs from the network that a model knows."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stforecast.config.settings import ReadSettings
from stforecast.data.names import match_ids
from stforecast.data.panel import Coordinates, Panel
from stforecast.data.sensor_data import without_null_island
from stforecast.data.sources import Source
from stforecast.data.tabular.edges import read_edges
from stforecast.data.tabular.places import read_node_table, read_places
from stforecast.data.tabular.sheets import read_sheet
from stforecast.data.tabular.tables import Sheet
from stforecast.data.variables import Variable
from stforecast.errors import InputError, listing
from stforecast.features.groups import amended_groups
from stforecast.features.node_names import names_of
from stforecast.features.schema import Schema, listed_points
from stforecast.geometry import cartesian, nearest, spacing_of
from stforecast.graphs.builders import EARTH_RADIUS_KM, joined_by_place, listed_graph
from stforecast.graphs.graph import Graph

MOST_NEW_SENSORS, MOST_PLACES = 2_000, 10_000

_MOVE = 0.1  # of the sensors' spacing. Less is taken for rounding, and changes little
_FAR = 3  # spacings from the nearest sensor


class Changes(NamedTuple):
    """A network whose first nodes are those of a model."""

    schema: Schema
    graph: Graph
    moved: np.ndarray  # positions
    facts: pd.DataFrame  # a row for each node
    notices: list[str]


class Survey(NamedTuple):
    """What --nodes, --edges and --places give."""

    nodes: Sheet | None = None
    edges: Sheet | None = None
    places: Sheet | None = None
    decimal: str | None = None  # the setting data.decimal

    @classmethod
    def read(cls, nodes: Source | None, edges: Source | None, places: Source | None, reading: ReadSettings) -> Self:
        def sheet(source: Source | None, part: str) -> Sheet | None:
            return None if source is None else read_sheet(source, part, reading.encoding)

        return cls(sheet(nodes, "nodes"), sheet(edges, "edges"), sheet(places, "places"), reading.decimal)

    @property
    def has_tables(self) -> bool:
        return bool(self.nodes or self.edges or self.places)

    def sensor_changes(self, schema: Schema, graph: Graph, panel: Panel, new: np.ndarray) -> Changes:
        """The sensors as they are now: the model's own, and then the `new` ones among the fresh panel's."""
        known, nodes = len(schema.nodes), schema.nodes + tuple(panel.nodes[at] for at in new)
        if len(new) > MOST_NEW_SENSORS:
            raise InputError(
                f"{panel.source}: {len(new):,} new sensors are more than the limit of {MOST_NEW_SENSORS:,}. "
                "Check the spelling of the ids, or train a model of this network."
            )
        before = np.vstack([schema.points, np.full((len(new), 2), np.nan)])
        points, geographic, own = before.copy(), schema.geographic, panel.of_nodes(new)
        if schema.places and own.coordinates and own.coordinates.geographic == geographic:
            points[known:] = own.coordinates.points
        facts = (pd.DataFrame() if own.facts is None else own.facts.set_axis(range(known, len(nodes)))).reindex(
            range(len(nodes))
        )
        groups = {name: values + (None,) * len(new) for name, values in schema.groups.items()}
        moved, order, unlisted = np.arange(0), list[str](), np.arange(known, len(nodes))
        if self.nodes:
            table = read_node_table(self.nodes, nodes, self.decimal)
            facts, groups = table.facts.combine_first(facts), amended_groups(groups, table.facts, table.order)
            unlisted = np.setdiff1d(unlisted, table.order)
            order = [nodes[at] for at in table.order] if (table.order >= 0).all() else order
            if table.coordinates and not schema.grid:
                geographic = _require_alike(table.name, table.coordinates, schema)
                given = without_null_island(replace(own, nodes=nodes, coordinates=table.coordinates)).coordinates
                assert given is not None
                moved = _moved(table.name, before, given.points, geographic)
                if len(moved) and not schema.reading.dated:
                    raise InputError(
                        f"{table.name}: {listing(nodes[at] for at in moved)} has moved, and without times nothing says "
                        "since when. Give the new place a new id, in this table and in the readings from there."
                    )
                is_taken = np.isnan(before).any(axis=1) & ~np.isnan(given.points).any(axis=1)
                is_taken[moved] = True
                points[is_taken] = given.points[is_taken]

        fresh = np.union1d(moved, np.flatnonzero(~np.isin(range(len(nodes)), graph.edges) & np.isnan(before[:, 0])))
        old, graph = graph, self._graph(schema, graph, nodes, order, moved)
        relinked = np.setxor1d(*(len(nodes) * own.edges[0] + own.edges[1] for own in (old, graph)))
        relinked = np.setdiff1d(relinked[relinked % len(nodes) < known] // len(nodes), range(known, len(nodes)))
        if len(graph.weights) and not schema.grid:
            unlinked, count = np.setdiff1d(fresh, graph.edges), schema.graph.neighbours
            graph = joined_by_place(graph, cartesian(points, geographic), unlinked, count)
        changed = {"nodes": nodes, "groups": groups, "trained_nodes": schema.trained_nodes or known}
        changed["names"] = schema.names | names_of(nodes, facts)
        changed["unlisted"] = tuple(nodes[at] for at in unlisted)
        changed["descriptions"] = _without_offsets(schema.descriptions, {nodes[at] for at in moved})
        if not schema.grid:
            changed |= {"places": listed_points(points), "geographic": geographic}
        notices = {
            "new, so forecast from their own readings and those of the others": range(known, len(nodes)),
            "linked otherwise than in training": relinked if self.edges else (),
            "moved, so forecast as new": moved,
        }
        told = [
            f"Sensors that are {how}: {listing(nodes[at] for at in some)}."
            for how, some in notices.items()
            if len(some)
        ]
        return Changes(schema.model_copy(update=changed), graph, moved, facts, told)

    def place_changes(self, schema: Schema, graph: Graph) -> Changes:
        """The schema's sensors, and then the places. One that is a sensor of the same name is left to the sensor."""
        assert self.places is not None
        name, (ids, given), sensors = self.places.name, read_places(self.places, self.decimal), schema.points
        if len(ids) > MOST_PLACES:
            raise InputError(f"{name}: {len(ids):,} places are more than the limit of {MOST_PLACES:,}. Give fewer.")
        geographic = _require_alike(name, given, schema)
        same, points = match_ids(ids, schema.nodes), cartesian(sensors, geographic)
        apart = np.linalg.norm(cartesian(given.points, geographic) - points[same], axis=1)
        if len(clashes := np.array(ids)[(same >= 0) & ~(apart <= _MOVE * spacing_of(points))]):
            raise InputError(f"{name}: {listing(clashes)} is also the id of a sensor elsewhere. Rename the place.")
        notices = _remoteness(name, ids, cartesian(given.points, geographic), points, geographic)
        nodes, count = schema.nodes + tuple(np.array(ids)[same < 0].tolist()), int((same < 0).sum())
        changed = {
            "nodes": nodes,
            "places": listed_points(np.vstack([sensors, given.points[same < 0]])),
            "geographic": geographic,
            "grid": None,
            "trained_nodes": schema.trained_nodes or len(schema.nodes),
            "added_places": count,
        }
        facts = pd.DataFrame(index=range(len(nodes)))
        return Changes(schema.model_copy(update=changed), replace(graph, nodes=nodes), np.arange(0), facts, notices)

    def _graph(self, schema: Schema, old: Graph, nodes: tuple[str, ...], order: list[str], moved: np.ndarray) -> Graph:
        """The listed links, read as in training, or else the old ones less those of the sensors that have moved."""
        if not (self.edges and len(old.weights)):
            kept = ~np.isin(old.edges, moved).any(axis=0)
            return replace(old, nodes=nodes, edges=old.edges[:, kept], weights=old.weights[kept])
        options = schema.graph
        listed = read_edges(self.edges, nodes, order, self.decimal, options.edge_values)
        graph = listed_graph(nodes, *listed, options.neighbours, options.threshold).symmetrised()
        return replace(graph, lambda_max=old.lambda_max)


def _require_alike(source: str, given: Coordinates, schema: Schema) -> bool:
    """Whether the coordinates are degrees. They must be of the same kind as the model's, if it has any."""
    if not np.isnan(schema.points).all() and given.geographic != schema.is_in_degrees:
        kinds = ("x and y", "latitude and longitude")
        raise InputError(
            f"{source}: it has {kinds[given.geographic]}, but the model has {kinds[not given.geographic]}. Give those."
        )
    return given.geographic


def _moved(source: str, before: np.ndarray, now: np.ndarray, geographic: bool) -> np.ndarray:
    before, now = cartesian(before, geographic), cartesian(now, geographic)
    distances = np.linalg.norm(now - before, axis=1)
    moved = np.flatnonzero(distances > (_MOVE * spacing_of(before) or np.inf))
    if len(moved) > max(np.isfinite(distances).sum() / 2, 1):
        raise InputError(
            f"{source}: {len(moved)} of the model's sensors are elsewhere than in training. Check that the two "
            "coordinates are not swapped or in another unit. If they are right, train a new model."
        )
    return moved


def _without_offsets(descriptions: dict[str, Variable], moved: set[str]) -> dict[str, Variable]:
    """The descriptions without these sensors' offsets, beside which float32 would lose the new place's changes."""
    kept = dict(descriptions)
    for name, variable in descriptions.items():
        if variable.offsets:
            offsets = {node: offset for node, offset in variable.offsets.items() if node not in moved}
            kept[name] = variable.model_copy(update={"offsets": offsets})
    return kept


def _remoteness(
    source: str, ids: tuple[str, ...], places: np.ndarray, sensors: np.ndarray, geographic: bool
) -> list[str]:
    """A notice of the places that no sensor is near. One that lies far outside the network is refused."""
    sensors = sensors[~np.isnan(sensors).any(axis=1)]
    distances = np.linalg.norm(sensors[nearest(sensors, places, 1)[:, 0]] - places, axis=1)
    spacing, extent = spacing_of(sensors), np.linalg.norm(np.ptp(sensors, axis=0))
    if not (is_far := distances > _FAR * spacing).any():
        return []
    farthest, typical = (
        f"{2 * EARTH_RADIUS_KM * np.arcsin(min(own / 2, 1)):,.1f} km" if geographic else f"{own:.4g}"
        for own in (distances.max(), spacing)
    )
    told = (
        f"{source}: no sensor is near {listing(np.array(ids)[is_far])}. The nearest is up to {farthest} away, and the "
        f"sensors are {typical} apart. Check that the coordinates are not swapped, and that no minus sign is missing."
    )
    if (distances[is_far] > extent).any():
        raise InputError(f"{told} So far outside the network there is no forecast.")
    return [f"{told} If they are right, such a forecast is little more than a guess."]
