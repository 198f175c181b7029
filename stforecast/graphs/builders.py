"""Graphs from coordinates, distances or correlations."""

import numpy as np
from scipy.spatial import KDTree

from stforecast.graphs.graph import Graph

EARTH_RADIUS_KM = 6371.0088
_LIGHTEST = 1e-6  # a far node's edges must not underflow to nothing
_NODES_AT_ONCE = 1024


def distance_graph(nodes: tuple[str, ...], pairs: np.ndarray, distances: np.ndarray) -> Graph:
    """A Gaussian kernel, exp(-(d / σ)²), whose width σ is the mean length of an edge."""
    lengths = distances[pairs[0] != pairs[1]]
    width = lengths.mean() if lengths.any() else 1.0
    return Graph.from_pairs(nodes, pairs, np.maximum(np.exp(-((distances / width) ** 2)), _LIGHTEST))


def listed_graph(nodes: tuple[str, ...], pairs: np.ndarray, amounts: np.ndarray, are_distances: bool) -> Graph:
    return (distance_graph if are_distances else Graph.from_pairs)(nodes, pairs, amounts)


def nearest_pairs(points: np.ndarray, geographic: bool, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Each placed node's nearest others [2, edge], and how far they are: great-circle km for degrees."""
    placed = np.flatnonzero(~np.isnan(points).any(axis=1))
    points = points[placed]
    if geographic:  # on a sphere, the nearest by chord is the nearest by arc
        latitude, longitude = np.radians(points).T
        across = np.cos(latitude)
        points = np.column_stack([across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)])
    ranks = np.arange(1, min(neighbours + 1, max(len(placed), 1)) + 1)
    distances, others = KDTree(points).query(points, ranks)
    if geographic:
        distances = 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(distances / 2, 1))
    pairs = np.stack([placed.repeat(len(ranks)), placed[others.ravel()]])
    apart = pairs[0] != pairs[1]  # by id, since two sensors at one spot tie for first place
    return pairs[:, apart], distances.ravel()[apart]


def nearest_graph(nodes: tuple[str, ...], points: np.ndarray, geographic: bool, neighbours: int) -> Graph:
    return distance_graph(nodes, *nearest_pairs(points, geographic, neighbours)).symmetrised()


def correlation_graph(nodes: tuple[str, ...], anomalies: np.ndarray, neighbours: int) -> Graph:
    """Join each node to those whose `anomalies` [time, node] it follows best. A gap counts as no anomaly."""
    observed = ~np.isnan(anomalies)
    series = np.nan_to_num(anomalies)
    series -= observed * (series.sum(axis=0) / np.maximum(observed.sum(axis=0), 1)).astype(series.dtype)
    series /= np.maximum(np.linalg.norm(series, axis=0), 1e-12)
    count = min(neighbours, len(nodes))
    pairs, weights = [], []
    for start in range(0, len(nodes), _NODES_AT_ONCE):
        own = np.arange(start, min(start + _NODES_AT_ONCE, len(nodes)))
        correlations = series[:, own].T @ series
        correlations[own - start, own] = 0
        best = np.argpartition(-correlations, count - 1, axis=1)[:, :count]
        pairs.append(np.stack([own.repeat(count), best.ravel()]))
        weights.append(np.take_along_axis(correlations, best, axis=1).ravel())
    return Graph.from_pairs(nodes, np.hstack(pairs), np.concatenate(weights)).symmetrised()
