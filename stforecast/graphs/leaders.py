"""Each node's leaders: the nodes whose readings tell most about its coming change, beyond what its own tell.

Nearness is a poor guide to these. The nearest detector often faces the other way, and weather comes from upwind.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stforecast.graphs.graph import Graph

_ALL_PAIRS_UP_TO = 512  # nodes. Beyond, leaders are sought nearby in the graph, so that the cost stays linear
_NODES_AT_ONCE = 64
_MOST_CANDIDATES = 384
_HOPS = 3


class Leaders(NamedTuple):
    nodes: np.ndarray  # [node, leader]
    strengths: np.ndarray  # [node, predictor, leader]: partial correlations of its level, and of its trend

    @classmethod
    def none(cls, nodes: int) -> "Leaders":
        return cls(np.zeros((nodes, 0), np.int64), np.zeros((nodes, 2, 0), np.float32))

    def beat_chance(self, independent_origins: float) -> bool:
        """Whether the typical node's best t statistic is above the largest that its candidates would give by luck."""
        best, candidates = self.strengths.max(axis=(1, 2), initial=0), min(len(self.nodes), _ALL_PAIRS_UP_TO)
        statistics = best * np.sqrt(independent_origins / np.maximum(1 - best**2, 1e-6))
        return bool(np.median(statistics) > np.sqrt(2 * np.log(self.strengths.shape[1] * candidates)))


class Regression(NamedTuple):
    """What leaders are chosen from, at each of some origins. A gap is zero."""

    change: np.ndarray  # [node, origin]: what came next
    own: np.ndarray  # [node, regressor, origin]: what the node knew itself, a constant included
    predictors: np.ndarray  # [predictor, node, origin]


def find_leaders(
    regression: Regression, graph: Graph, count: int, each: Callable[..., Iterable[None]] = map
) -> Leaders:
    """Each node's `count` leaders, of which each predictor chooses an equal share. `each` may use several threads."""
    count = min(count, len(graph.nodes) - 1)
    nodes = np.zeros((len(graph.nodes), count), np.int64)
    strengths = np.zeros((len(graph.nodes), len(regression.predictors), count), np.float32)

    def choose(neighbourhood: tuple[np.ndarray, np.ndarray]) -> None:
        followers, candidates = neighbourhood
        correlations = _partial_correlations(regression, followers, candidates)
        is_self = followers[:, None] == candidates
        correlations[:, is_self] = -np.inf
        best_rank = (-correlations).argsort(axis=-1, kind="stable").argsort(axis=-1).min(axis=0)
        chosen = best_rank.argsort(axis=-1, kind="stable")[:, :count]
        nodes[followers] = candidates[chosen]
        strengths[followers] = np.take_along_axis(correlations, chosen[None], axis=-1).swapaxes(0, 1).clip(min=0)

    list(each(choose, list(_neighbourhoods(graph, count))))
    return Leaders(nodes, strengths)


def _partial_correlations(regression: Regression, followers: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The correlations [predictor, follower, candidate], with the follower's own regressors taken out of both sides."""
    own, change = regression.own[followers].astype(float), regression.change[followers]
    # An orthonormal basis of the regressors. The ridge keeps it finite where they repeat each other.
    factor = np.linalg.cholesky(own @ own.swapaxes(1, 2) + 1e-2 * np.eye(own.shape[1]))
    basis = (np.linalg.inv(factor) @ own).astype(np.float32)

    def unexplained(series: np.ndarray) -> np.ndarray:
        return series - ((basis @ series[..., None]).swapaxes(1, 2) @ basis)[:, 0]

    residual = unexplained(change)
    limit = 2 * residual.std()  # or a few incidents would choose all the leaders
    residual = unexplained(residual.clip(-limit, limit))
    residual /= np.maximum(np.linalg.norm(residual, axis=1, keepdims=True), 1e-6)
    correlations = []
    for predictor in regression.predictors[:, candidates]:
        predictor = predictor - predictor.mean(axis=1, keepdims=True)
        explained = np.square(basis.reshape(-1, predictor.shape[1]) @ predictor.T)
        explained = explained.reshape(len(followers), -1, len(predictor)).sum(axis=1)
        total = np.square(predictor).sum(axis=1)
        correlations.append(residual @ predictor.T / np.sqrt(np.maximum(total - explained, 1e-4 * total + 1e-6)))
    return np.stack(correlations)


def _neighbourhoods(graph: Graph, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of followers, each with more than `count` candidates."""
    everyone = np.arange(len(graph.nodes))
    groups = -(-len(everyone) // _NODES_AT_ONCE)
    if len(everyone) <= _ALL_PAIRS_UP_TO:
        yield from ((followers, everyone) for followers in np.array_split(everyone, groups))
        return

    from scipy.sparse import csgraph, csr_array  # a forecast does without scipy

    links = csr_array((np.ones(len(graph.weights)), tuple(graph.edges)), shape=(len(everyone),) * 2)
    for followers in np.array_split(csgraph.reverse_cuthill_mckee(links, symmetric_mode=True), 2 * groups):
        rings = [followers]
        for _ in range(_HOPS):
            rings.append(np.setdiff1d(links[rings[-1]].indices, np.concatenate(rings)))
        rings.append(np.setdiff1d(everyone[: count + 1], np.concatenate(rings)))
        yield followers, np.concatenate(rings)[:_MOST_CANDIDATES]
