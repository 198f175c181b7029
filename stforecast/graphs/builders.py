"""Graphs from coordinates, distances or correlations."""

from dataclasses import replace

import numpy as np

from stforecast.geometry import nearest, on_unit_sphere
from stforecast.graphs.graph import Graph

EARTH_RADIUS_KM = 6371.0088
_LIGHTEST = 1e-6  # a far node's edges must not underflow to nothing
_PAIRS_AT_ONCE = 8_000_000


def distance_graph(nodes: tuple[str, ...], pairs: np.ndarray, distances: np.ndarray) -> Graph:
    """A Gaussian kernel, exp(-(d / σ)²), whose width σ is the mean length of an edge."""
    lengths = distances[pairs[0] != pairs[1]]
    width = float(lengths.mean()) if lengths.any() else 1.0
    return Graph.from_pairs(nodes, pairs, np.maximum(np.exp(-((distances / width) ** 2)), _LIGHTEST))


def listed_graph(
    nodes: tuple[str, ...],
    pairs: np.ndarray,
    amounts: np.ndarray,
    are_distances: bool,
    neighbours: int = 8,
    threshold: float | None = None,
) -> Graph:
    """The graph of a list of weights or distances.

    Of distances, each node keeps its nearest `neighbours`, since a table may list every pair. With a `threshold`
    they follow Li et al. (2018): σ is their standard deviation, and lighter edges are dropped.
    """
    if are_distances and threshold is None:
        apart = np.flatnonzero(pairs[0] != pairs[1])
        order = apart[np.lexsort((pairs[1, apart], amounts[apart], pairs[0, apart]))]
        ranks = np.arange(len(order)) - np.searchsorted(pairs[0, order], pairs[0, order])
        return distance_graph(nodes, pairs[:, order[ranks < neighbours]], amounts[order[ranks < neighbours]])
    width = float(amounts.std() or 1) if are_distances else None
    weights = np.exp(-((amounts / width) ** 2)) if width else amounts
    return Graph.from_pairs(nodes, pairs, np.where(weights >= (threshold or 0), weights, 0))


def grid_graph(nodes: tuple[str, ...], cells: np.ndarray, wraps: bool, points: np.ndarray, geographic: bool) -> Graph:
    """Join each cell of [row, column] to the eight around it. A cell of -1 is no node."""
    padded = np.pad(cells, ((0, 0), (1, 1)), "wrap") if wraps else np.pad(cells, ((0, 0), (1, 1)), constant_values=-1)
    padded = np.pad(padded, ((0, 1), (0, 0)), constant_values=-1)
    rows, columns = cells.shape
    shifted = [
        padded[down : down + rows, across : across + columns] for down, across in ((0, 2), (1, 0), (1, 1), (1, 2))
    ]
    pairs = np.stack([np.tile(cells.ravel(), len(shifted)), np.ravel(shifted)])
    pairs = pairs[:, (pairs >= 0).all(axis=0)]
    ends = (on_unit_sphere(points) if geographic else points)[pairs]
    return distance_graph(nodes, pairs, np.nan_to_num(np.linalg.norm(ends[0] - ends[1], axis=-1))).symmetrised()


def nearest_pairs(points: np.ndarray, geographic: bool, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Each placed node's nearest others [2, edge], and how far they are: great-circle km for degrees."""
    from scipy.spatial import KDTree  # slow to load

    placed = np.flatnonzero(~np.isnan(points).any(axis=1))
    points = points[placed]
    if geographic:  # on a sphere, the nearest by chord is the nearest by arc
        points = on_unit_sphere(points)
    ranks = np.arange(1, min(neighbours + 1, max(len(placed), 1)) + 1)
    distances, others = KDTree(points).query(points, ranks)
    if geographic:
        distances = 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(distances / 2, 1))
    pairs = np.stack([placed.repeat(len(ranks)), placed[others.ravel()]])
    apart = pairs[0] != pairs[1]  # by id, since two sensors at one spot tie for first place
    return pairs[:, apart], distances.ravel()[apart]


def nearest_graph(nodes: tuple[str, ...], points: np.ndarray, geographic: bool, neighbours: int) -> Graph:
    return distance_graph(nodes, *nearest_pairs(points, geographic, neighbours)).symmetrised()


def joined_by_place(graph: Graph, points: np.ndarray, chosen: np.ndarray, neighbours: int) -> Graph:
    """The graph with links from each `chosen` node to its nearest, as heavy as its other links of that length."""
    placed = np.flatnonzero(~np.isnan(points).any(axis=1))
    lengths = np.linalg.norm(np.subtract(*points[graph.edges]), axis=1)
    if not len(chosen := np.intersect1d(chosen, placed)) or not np.nansum(lengths):
        return graph
    others = placed[nearest(points[placed], points[chosen], neighbours + 1)]
    pairs, is_known = np.stack([chosen.repeat(others.shape[1]), others.ravel()]), ~np.isnan(lengths)
    new, old = (
        np.maximum(np.exp(-np.square(own / lengths[is_known].mean())), _LIGHTEST)
        for own in (np.linalg.norm(np.subtract(*points[pairs]), axis=1), lengths[is_known])
    )
    added = Graph.from_pairs(graph.nodes, pairs, new * graph.weights[is_known].sum() / old.sum())
    return replace(graph.union(added.symmetrised()), lambda_max=graph.lambda_max)


def correlation_graph(nodes: tuple[str, ...], anomalies: np.ndarray, neighbours: int, chosen: np.ndarray) -> Graph:
    """Join each `chosen` node to those whose `anomalies` [time, node] it follows best. A gap counts as no anomaly."""
    observed = ~np.isnan(anomalies)
    series = np.nan_to_num(anomalies)
    series -= observed * (series.sum(axis=0) / np.maximum(observed.sum(axis=0), 1)).astype(series.dtype)
    series /= np.maximum(np.linalg.norm(series, axis=0), 1e-12)
    count = min(neighbours, len(nodes))
    pairs, weights = [], []
    for own in np.array_split(chosen, len(chosen) * len(nodes) // _PAIRS_AT_ONCE + 1):
        correlations = series[:, own].T @ series
        correlations[np.arange(len(own)), own] = 0
        best = np.argpartition(-correlations, count - 1, axis=1)[:, :count]
        pairs.append(np.stack([own.repeat(count), best.ravel()]))
        weights.append(np.take_along_axis(correlations, best, axis=1).ravel())
    return Graph.from_pairs(nodes, np.hstack(pairs), np.concatenate(weights)).symmetrised()
