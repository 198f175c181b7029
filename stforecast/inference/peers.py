"""What each sensor should have read, going by its usual values and by what its peers read at the same time."""

from typing import NamedTuple

import numpy as np

from stforecast.data.panel import Flag, time_blocks
from stforecast.features.windows import Windows
from stforecast.graphs.graph import Graph

_NEIGHBOURS, _OTHERS = 16, 48  # the peers are chosen among neighbours and a spread of other nodes
_FALL_BY_RANK = 0.02  # of the likeness of ever further neighbours, where no readings show it
_STEPS_COMPARED = 1500
_PRIOR_STEPS = 24  # the readings at which a fit counts as much as its prior
_LEAST_SPREAD = 0.1  # of a node's standard deviation
_SPREAD_OF_WEATHER = 0.3  # the share of a common anomaly by which sensors may differ


class Expectation(NamedTuple):
    """Of one target. Each array is [step, node] and in the data's units, but for `peers`."""

    readings: np.ndarray  # less frozen runs. A running total's are its increments
    expected: np.ndarray
    spread: np.ndarray  # the size of an ordinary anomaly
    has_peers: np.ndarray  # whether two of them reported. A single one cannot say which of the two is wrong
    peers: np.ndarray  # [node, peer]


def expectation_of(windows: Windows, target: int, learnt: int, count: int, doubts: np.ndarray) -> Expectation:
    """The expectation at every step, from `count` peers. They are chosen on the `learnt` steps, or else by the graph.

    `doubts` [node] are the shares of the later steps in which each is of no use as a peer.
    """
    scaler, usual, steps = windows.features.scaler, windows.features.nodes.usual, len(windows.panel)
    readings = windows.panel.of_variables([windows.schema.targets[target]]).read(without=Flag.FROZEN)[..., 0].copy()
    readings[:, windows.features.nodes.is_unread[:, target]] = np.nan  # nothing says what these usually read
    slots, candidates = windows.slots[:steps], _candidates(windows.features.nodes.graph)

    def usual_of(channel: int) -> np.ndarray:
        means = usual.table[slots, 0, :, channel]
        return means + windows.season_terms[:steps] @ usual.seasons[..., channel] if len(usual.seasons) else means

    def explained(anomalies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        merits = _likeness(anomalies[:learnt], candidates) - doubts[candidates]
        peers = np.take_along_axis(candidates, np.argsort(-merits)[:, :count], axis=1)
        return *_shared(anomalies, peers, learnt), peers

    if scaler.is_angle[target]:  # its sine is in its place, and its cosine comes after all targets
        channels = target, len(windows.schema.targets) + int(scaler.is_angle[:target].sum())
        parts = []
        for channel, part in zip(channels, (np.sin, np.cos), strict=True):
            shared, has_peers, peers = explained(part(np.radians(readings)) - usual_of(channel))
            parts.append(usual_of(channel) + shared)
        return Expectation(readings, np.degrees(np.arctan2(*parts)), np.full_like(readings, 60), has_peers, peers)

    unit, table = scaler.spread[target], usual.table[..., target]
    squares = np.square(unit * (table[:, 3] - table[:, 2]) / 2)
    least = _LEAST_SPREAD * windows.features.node_spreads()[:, target]
    spread = np.sqrt((squares + squares.mean(axis=0)) / 2 + least**2)[slots]
    means = scaler.mean[target] + unit * usual_of(target)
    shared, has_peers, peers = explained((readings - means) / spread)
    expected = (means + spread * shared).clip(min=scaler.floor[target])
    return Expectation(readings, expected, spread * np.hypot(1, _SPREAD_OF_WEATHER * shared), has_peers, peers)


def middles(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper median over the last axis, without its NaNs. Of nothing they are NaN."""
    if not values.shape[-1]:
        values = np.full((*values.shape[:-1], 1), np.nan, values.dtype)
    ordered, counts = np.sort(values), (~np.isnan(values)).sum(axis=-1, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, rank, -1)[..., 0] for rank in ((counts - 1) // 2, counts // 2))
    return lower, upper


def _shared(anomalies: np.ndarray, peers: np.ndarray, learnt: int) -> tuple[np.ndarray, np.ndarray]:
    """The part of each anomaly that the peers' median explains, and whether they reported."""
    median, has_peers = np.empty_like(anomalies), np.empty(anomalies.shape, bool)
    for block in time_blocks((len(anomalies), *peers.shape)):
        own, theirs = anomalies[block], anomalies[block][:, peers]
        lower, upper = middles(theirs)
        median[block] = np.where(abs(own - lower) < abs(own - upper), lower, upper)  # of two peers, one may be broken
        has_peers[block] = (~np.isnan(theirs)).sum(axis=-1) >= 2
    median[~has_peers] = 0
    x, y = (np.where(np.isnan(anomalies[:learnt]), 0, part[:learnt]) for part in (median, anomalies))
    slopes = ((x * y).sum(axis=0) + _PRIOR_STEPS) / ((x * x).sum(axis=0) + _PRIOR_STEPS)
    return slopes.clip(0, 1.5) * median, has_peers


def _likeness(anomalies: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The correlation of each node's anomalies with its candidates'. With few readings, their order stands in."""
    series = np.nan_to_num(anomalies[:: len(anomalies) // _STEPS_COMPARED + 1].T).clip(-4, 4).copy()
    series /= np.sqrt(np.square(series).sum(axis=1, keepdims=True) + _PRIOR_STEPS)
    found = np.stack([series[others] @ own for own, others in zip(series, candidates, strict=True)])
    is_known = (~np.isnan(anomalies)).sum(axis=0)[:, None] >= 4 * _PRIOR_STEPS
    return np.where(is_known, found, -_FALL_BY_RANK * np.arange(candidates.shape[1]))


def _candidates(graph: Graph) -> np.ndarray:
    """For each node, its nearest neighbours and then other nodes from all over the network: [node, candidate]."""
    graph, nodes = graph.symmetrised(), len(graph.nodes)
    sources, targets = graph.edges[:, np.lexsort((-graph.weights, graph.edges[0]))]
    count = min(_NEIGHBOURS + _OTHERS, nodes - 1)
    strides, rows = 1 + np.arange(count) * (nodes - 1) // max(count, 1), []
    for node, near in enumerate(np.split(targets, np.searchsorted(sources, np.arange(1, nodes)))):
        rows.append(list(dict.fromkeys([*near[:_NEIGHBOURS].tolist(), *((node + strides) % nodes).tolist()]))[:count])
    return np.array(rows, int).reshape(nodes, count)
