"""The state of sensors that training has not seen, from their own short record and from the sensors that they follow.

A newcomer is regressed on the known sensors, whose usual values then give its own, for weekends and seasons that it
has not had. Its residuals correct those. The weather of its first days is in the others' readings too, and drops out.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stforecast.angles import SCALED_TURN, to_vector
from stforecast.data.panel import Panel
from stforecast.features.fitted import Features
from stforecast.features.node_state import NodeState
from stforecast.features.schema import Schema
from stforecast.features.usual import SlotStatistics
from stforecast.features.windows import Windows
from stforecast.graphs.graph import Graph

RECORD_STEPS = 4096  # the latest, which a newcomer's state is fitted to

_PEERS = 12  # by correlation, and as many by nearness
_RIDGE = 20  # in readings: the pull towards the nearest sensors
_HALF_TRUST_TIME, _HALF_TRUST_SLOT, _HALF_TRUST_RANGE = 2, 2, 10  # in readings
_HALF_TRUST_SCALE = 1  # the peers' sum of squares, in their variances: a quiet night shows no scale, however long
_BORROWED_COUNT = 1e-3  # of a slot that the known sensors have had


class _Fit(NamedTuple):
    """One series as a sum over the known sensors' series."""

    peers: np.ndarray
    weights: np.ndarray
    intercept: float
    residuals: np.ndarray  # [step]
    scale: float


def is_unread(windows: Windows) -> np.ndarray:
    """Whether the nodes' state has had no reading of each [node, target]."""
    return windows.features.nodes.is_unread[:, : len(windows.schema.targets)]


def is_new(features: Features, schema: Schema) -> np.ndarray:
    """Whether the nodes' state has had no reading of any of a node's targets."""
    return np.asarray(features.nodes.is_unread[:, : len(schema.targets)].all(axis=1))


def has_reading(panel: Panel, schema: Schema) -> np.ndarray:
    """Whether an aligned panel has a reading of any of a node's targets."""
    return np.asarray(panel.counts()[:, : len(schema.targets)].any(axis=1))


def with_newcomers(windows: Windows, newcomers: np.ndarray, last: int) -> tuple[NodeState, np.ndarray]:
    """The nodes' state with that of the `newcomers` up to the step `last`, and the share [newcomer, node] that each
    known sensor has in a newcomer's first target.
    """
    features, state, targets = windows.features, windows.features.nodes, len(windows.schema.targets)
    scaler, steps = features.scaler, np.arange(max(last + 1 - RECORD_STEPS, 0), last + 1)
    readings = scaler.scale(windows.readings(slice(steps[0], last + 1)))
    is_had = ~np.isnan(readings[:, newcomers]).all(axis=(1, 2))
    readings, steps = readings[is_had], steps[is_had]
    slots, terms, usual = windows.slots[steps], windows.season_terms[steps], state.usual
    usual = replace(usual, table=usual.table.copy(), counts=usual.counts.copy(), seasons=usual.seasons.copy())
    centre, scale = state.centre.copy(), state.scale.copy()
    lowest, highest = (scaler.scale(part) for part in (state.moments.lowest, state.moments.highest))
    is_linked, shares = bool(len(state.graph.weights)), np.zeros((len(newcomers), len(centre)))

    # Each series: its variable, its column among the usual values if it has one, and its readings.
    series = [(at, at if at < targets else None, readings[..., at]) for at in np.flatnonzero(~scaler.is_angle).tolist()]
    for rank, at in enumerate(np.flatnonzero(scaler.is_angle[:targets]).tolist()):
        sines, cosines = to_vector(readings[..., at], SCALED_TURN)
        series += [(at, at, sines), (at, targets + rank, cosines)]
    for variable, column, values in sorted(series, key=lambda own: -own[0]):
        known = np.flatnonzero(~state.is_unread[:, variable])
        expected = np.broadcast_to(state.centre[:, variable], values.shape)
        if column is not None:
            expected = usual.table[slots, 0, :, column] + terms @ usual.seasons[..., column]
        # Without a graph nothing passes between nodes, but for what training has shown of them.
        others = np.where(np.isnan(values) | (not is_linked), expected, values)[:, known]
        for row, node in enumerate(newcomers):
            if not (len(known) and (is_read := ~np.isnan(values[:, node])).any()):
                continue
            nearness = _nearness(state.graph, node, known)
            fit = _regressed(
                values[:, node], others, state.centre[known, variable], state.scale[known, variable], nearness
            )
            fit, nearness = fit._replace(peers=known[fit.peers]), nearness[fit.peers]
            if not scaler.is_angle[variable]:
                centre[node, variable] = fit.intercept + fit.weights @ state.centre[fit.peers, variable]
                scale[node, variable] = fit.scale
            parts = fit.weights * state.scale[fit.peers, variable] + 1e-3 * fit.scale * nearness
            shares[row] = np.bincount(fit.peers, parts / parts.sum(), len(centre))
            for extremes, pick in ((lowest, np.min), (highest, np.max)):
                borrowed = shares[row, fit.peers] @ ((extremes - state.centre) / state.scale)[fit.peers, variable]
                own = readings[is_read, node, variable]
                extremes[node, variable] = pick([*own, centre[node, variable] + scale[node, variable] * borrowed])
            if column is not None:
                usual.seasons[:, node, column] = usual.seasons[:, fit.peers, column] @ fit.weights
                own = values[:, node] - terms @ usual.seasons[:, node, column]
                usual.table[:, :, node, column], counts = _table(windows, fit, own, slots, column)
                usual.counts[:, node, column] = counts + _BORROWED_COUNT * state.usual.counts[..., column].any(axis=1)

    restored = {
        name: np.where(state.is_unread, own * scaler.spread + scaler.mean, getattr(state.moments, name))
        for name, own in (("lowest", lowest), ("highest", highest))
    }
    graph = _linked(state.graph, newcomers, shares) if is_linked else state.graph
    moments = state.moments._replace(**restored)
    return replace(state, moments=moments, centre=centre, scale=scale, usual=usual, graph=graph), shares


def _nearness(graph: Graph, node: int, known: np.ndarray) -> np.ndarray:
    """What each known sensor counts for before the node has shown anything: by its link, or else all alike."""
    own = graph.edges[0] == node
    weights = np.bincount(graph.edges[1, own], graph.weights[own], len(graph.nodes))[known]
    weights = weights if weights.any() else np.ones(len(known))
    return weights / weights.sum()


def _regressed(own: np.ndarray, others: np.ndarray, centre: np.ndarray, scale: np.ndarray, prior: np.ndarray) -> _Fit:
    """Non-negative ridge regression of `own` [step] on `others` [step, node], towards the `prior` shares."""
    from scipy.optimize import nnls  # slow to load

    is_read = ~np.isnan(own)
    count, typical = int(is_read.sum()), float(np.exp(prior @ np.log(scale)))
    y, standard = own[is_read].astype(float), ((others[is_read] - centre) / scale).astype(float)
    level, levels = y.sum() / max(count, 1), standard.sum(axis=0) / max(count, 1)
    y, standard = y - level, standard - levels
    spreads = np.linalg.norm(standard, axis=0)
    correlations = y @ standard / np.maximum(spreads, 1e-9)
    peers = np.union1d(*(np.argsort(-rank, kind="stable")[:_PEERS] for rank in (prior, correlations)))
    prior = prior[peers] / prior[peers].sum()

    def scale_beside(shares: np.ndarray) -> float:
        """The node's spread over its peers' in the same steps, in which the season and the weather cancel."""
        if not (y.any() and (beside := shares @ spreads[peers])):
            return typical
        return float(typical * (np.linalg.norm(y) / beside / typical) ** (beside**2 / (beside**2 + _HALF_TRUST_SCALE)))

    pull = np.sqrt(_RIDGE) * np.eye(len(peers))
    weights, _ = nnls(np.vstack([standard[:, peers], pull]), np.r_[y / (gain := scale_beside(prior)), pull @ prior])
    shown = scale_beside(weights / weights.sum()) if weights.any() else gain
    weights = gain * weights / scale[peers]
    intercept = level - weights @ (centre + scale * levels)[peers]
    return _Fit(peers, weights, intercept, own - intercept - others[:, peers] @ weights, shown)


def _table(windows: Windows, fit: _Fit, own: np.ndarray, slots: np.ndarray, column: int) -> tuple[np.ndarray, ...]:
    """A newcomer's usual values [slot, statistic], and its readings in each slot. `own` has lost its seasons."""
    calendar, table = windows.features.calendar, windows.features.nodes.usual.table
    borrowed = fit.intercept + table[:, :, fit.peers, column] @ fit.weights
    is_read = ~np.isnan(own)
    slots, own, residuals = slots[is_read], own[is_read], fit.residuals[is_read]
    counts = np.bincount(slots, minlength=len(table))
    for size, half_trust in ((calendar.slots, _HALF_TRUST_TIME), (len(table), _HALF_TRUST_SLOT)):
        sums, many = (np.bincount(slots % size, part, size) for part in (residuals, None))
        shifts = sums / (many + half_trust)
        borrowed, residuals = borrowed + np.resize(shifts, len(table))[:, None], residuals - shifts[slots % size]
    # The mean stays the borrowed one. The median and the range lie about it as the node's own readings do.
    shown = SlotStatistics(own[:, None, None], slots, calendar).table(np.flatnonzero(counts))[..., 0, 0]
    trust = (counts / (counts + _HALF_TRUST_RANGE))[counts > 0, None]
    about = borrowed[counts > 0] - borrowed[counts > 0, :1]
    borrowed[counts > 0] += trust * (shown - shown[:, :1] - about)
    return borrowed, counts


def _linked(graph: Graph, newcomers: np.ndarray, shares: np.ndarray) -> Graph:
    """The graph, in which a newcomer that has neither a place nor links is joined to the sensors that it follows."""
    rows, peers = np.nonzero(shares * ~np.isin(newcomers, graph.edges)[:, None] > 1 / (2 * _PEERS))
    weights = graph.weights.mean() * shares[rows, peers] / shares.max(axis=1)[rows]
    added = Graph.from_pairs(graph.nodes, np.stack([newcomers[rows], peers]), weights).symmetrised()
    return replace(graph.union(added), lambda_max=graph.lambda_max)
