"""The choice of the graph, from what is known of the nodes."""

import logging

import numpy as np

from stforecast.config.settings import Settings
from stforecast.data.limits import check_correlated
from stforecast.data.panel import Panel
from stforecast.data.sensor_data import SensorData
from stforecast.data.tabular.edges import read_edges
from stforecast.errors import InputError, listing
from stforecast.features.fitted import fit_shared
from stforecast.features.usual import UsualValues
from stforecast.graphs.builders import correlation_graph, grid_graph, listed_graph, nearest_graph
from stforecast.graphs.graph import Graph

log = logging.getLogger(__name__)

_READINGS_CORRELATED, _FEWEST_STEPS_CORRELATED = 20_000_000, 1000


def build_graph(training: Panel, data: SensorData, settings: Settings) -> tuple[Graph, str]:
    """The graph, and what it is based on. `training` is the training period, with a target as its first variable."""
    nodes, options, places = training.nodes, settings.graph, training.coordinates
    at_hand = {"edges": data.edges, "grid": training.grid, "nearest": places, "correlation": True}
    kind = next(kind for kind, basis in at_hand.items() if basis) if options.kind == "auto" else options.kind
    if kind == "none":
        return Graph.without_edges(nodes), "graph.kind=none"
    if kind == "edges":
        if data.edges is None:
            raise InputError("graph.kind is edges, but there is no edge list. Give one with --edges.")
        listed = read_edges(data.edges, nodes, data.detected.order, settings.data.decimal, options.edge_values)
        given = listed_graph(nodes, *listed, options.neighbours, options.threshold)
        graph = given.symmetrised()
        one_way = "" if np.array_equal(graph.weights, given.weights) else ", made two-way by max(A, Aᵀ)"
        basis = f"the given {'distances' if listed.are_distances else 'weights'}{one_way}"
    elif kind == "grid":
        if training.grid is None or places is None:
            raise InputError("graph.kind is grid, but the data is not on a grid. Use auto.")
        wraps = training.grid.wraps()
        graph = grid_graph(nodes, training.grid.cells(nodes), wraps, places.points, places.geographic)
        basis = "each cell's 8 neighbours" + ", round the globe" * wraps
    elif kind == "nearest":
        if places is None:
            raise InputError("graph.kind is nearest, but there are no coordinates. Give a node table with --nodes.")
        graph = nearest_graph(nodes, places.points, places.geographic, options.neighbours)
        basis = f"each node's {options.neighbours} nearest neighbours"
        if len(unplaced := np.flatnonzero(np.isnan(places.points).any(axis=1))):
            names = listing(nodes[node] for node in unplaced)
            log.warning("Graph: no coordinates for %s, so correlations choose their neighbours.", names)
            graph = graph.union(_correlated(training, settings, unplaced))
    else:
        graph = _correlated(training, settings, np.arange(len(nodes)))
        basis = "correlations in the training period"

    log.info("Graph: %d links from %s.", len(graph.weights) // 2, basis)
    if len(nodes) > 1 and (isolated := graph.isolated()):
        log.warning("Graph: no neighbour for %s.", listing(isolated))
    return graph, basis


def _correlated(training: Panel, settings: Settings, chosen: np.ndarray) -> Graph:
    """Links from the `chosen` nodes. A large network is judged by the latest part of its training period."""
    check_correlated(training.source, len(chosen))
    steps = max(_READINGS_CORRELATED // len(training.nodes), _FEWEST_STEPS_CORRELATED)
    first = training.of_variables(training.variables[:1])
    if len(observed := np.flatnonzero(first.has_readings())) > steps:
        first = first.period(range(observed[-steps], len(first)))
    first = first.loaded()
    return correlation_graph(training.nodes, _anomalies(first, settings), settings.graph.neighbours, chosen)


def _anomalies(first: Panel, settings: Settings) -> np.ndarray:
    """The first target less its usual value: the daily cycle alone would make all nodes look alike."""
    scaler, calendar = fit_shared(first, 1, settings.data)
    scaled, times = scaler.encoded_targets(first, 1), first.local_times()
    usual = UsualValues.fit(scaled, times, calendar)  # which takes the seasons out
    return scaled[:, :, 0] - usual.table[calendar.slots_of(times), 0, :, 0]
