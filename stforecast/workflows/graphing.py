"""Choose and build the graph for a training run."""

import logging

import numpy as np

from stforecast.config.settings import Settings
from stforecast.data.edges import read_edges
from stforecast.data.places import read_coordinates
from stforecast.data.tables import Source, read_table
from stforecast.errors import InputError, listing
from stforecast.graphs.builders import correlation_graph, listed_graph, nearest_graph
from stforecast.graphs.graph import Graph
from stforecast.inference.windows import Examples

log = logging.getLogger(__name__)


def build_graph(examples: Examples, nodes: Source | None, edges: Source | None, settings: Settings) -> Graph:
    """`auto` takes given edges, failing that coordinates, and failing that correlations."""
    panel, neighbours, decimal = examples.windows.panel, settings.graph.neighbours, settings.data.decimal
    kind = settings.graph.kind
    if kind == "none":
        return Graph.without_edges(panel.nodes)
    node_table = None if nodes is None else read_table(nodes, "nodes")
    if kind == "auto":
        kind = "edges" if edges is not None else "nearest" if node_table or panel.coordinates else "correlation"

    if kind == "edges":
        if edges is None:
            raise InputError("graph.kind is edges, but there is no edge list. Give one with --edges.")
        pairs, amounts, are_distances = read_edges(read_table(edges, "edges"), panel.nodes, decimal)
        given = listed_graph(panel.nodes, pairs, amounts, are_distances)
        graph = given.symmetrised()
        one_way = "" if np.array_equal(graph.weights, given.weights) else ", made two-way by max(A, Aᵀ)"
        basis = f"the given {'distances' if are_distances else 'weights'}{one_way}"
    elif kind == "nearest":
        places = read_coordinates(node_table, panel.nodes, decimal) if node_table else panel.coordinates
        if places is None:
            raise InputError("graph.kind is nearest, but there are no coordinates. Give a node table with --nodes.")
        graph = nearest_graph(panel.nodes, places.points, places.geographic, neighbours)
        basis = f"each node's {neighbours} nearest neighbours"
    else:
        graph = correlation_graph(panel.nodes, _training_anomalies(examples), neighbours)
        basis = "correlations in the training period"

    log.info("Graph: %d links from %s.", len(graph.weights) // 2, basis)
    if len(panel.nodes) > 1 and (isolated := graph.isolated()):
        log.warning("Graph: no neighbour for %s.", listing(isolated))
    return graph


def _training_anomalies(examples: Examples) -> np.ndarray:
    """The first target less its usual value: the daily cycle alone would make all nodes look alike."""
    steps = np.arange(examples.splits.train.stop)
    scaled = examples.windows.statistics.scaler.scale(examples.truth(steps))
    return (scaled - examples.windows.usual(steps))[:, :, 0]
