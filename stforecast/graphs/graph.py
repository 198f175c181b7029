"""The Graph: ids, edges and positive weights."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Graph:
    nodes: tuple[str, ...]
    edges: np.ndarray  # [2, edge]: source and target, as positions in `nodes`
    weights: np.ndarray  # [edge], positive
    lambda_max: float | None = None  # of the Laplacian, once a network has been built on it

    @classmethod
    def from_pairs(cls, nodes: tuple[str, ...], pairs: np.ndarray, weights: np.ndarray) -> Self:
        """A graph with sorted edges, without loops or weights of zero. Of repeated edges the heaviest stays."""
        kept = (pairs[0] != pairs[1]) & (weights > 0)
        pairs, weights = pairs[:, kept].astype(np.int64), weights[kept].astype(float)
        heaviest_first = np.argsort(-weights)
        _, first = np.unique((pairs[0] * len(nodes) + pairs[1])[heaviest_first], return_index=True)
        return cls(nodes, pairs[:, heaviest_first[first]], weights[heaviest_first[first]])

    @classmethod
    def without_edges(cls, nodes: tuple[str, ...]) -> Self:
        return cls(nodes, np.empty((2, 0), np.int64), np.empty(0))

    def symmetrised(self) -> Self:
        """The undirected graph max(A, Aᵀ)."""
        return self.union(replace(self, edges=self.edges[::-1]))

    def union(self, other: "Graph") -> Self:
        """The graph max(A, B), over the same nodes."""
        edges, weights = np.hstack([self.edges, other.edges]), np.append(self.weights, other.weights)
        return self.from_pairs(self.nodes, edges, weights)

    def count_components(self) -> int:
        from scipy.sparse import coo_array, csgraph  # a forecast does without scipy

        links = coo_array((self.weights, tuple(self.edges)), shape=(len(self.nodes),) * 2)
        return int(csgraph.connected_components(links, directed=False)[0])

    def isolated(self) -> list[str]:
        return [self.nodes[index] for index in np.setdiff1d(np.arange(len(self.nodes)), self.edges)]
