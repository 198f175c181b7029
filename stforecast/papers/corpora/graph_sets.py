"""Sets of small graphs: MUTAG (Debnath et al., 1991), and random graphs that hide a pattern."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import one_hot

from stforecast.data.named.downloads import fetch

_EDGE_CHANCE = 0.2
_LABELS = 11
_LABEL_NOISE = 0.25


class Molecules(NamedTuple):
    """Graphs laid side by side."""

    atoms: Tensor  # [node, element], one-hot
    edge_index: Tensor  # both ways
    bonds: Tensor  # [edge, kind], one-hot
    membership: Tensor  # [node]: its molecule
    classes: Tensor  # [molecule]

    def only(self, kept: Tensor) -> Self:
        """The molecules that the mask `kept` selects."""
        nodes = kept[self.membership]
        edges = nodes[self.edge_index[0]]
        edge_index = (nodes.cumsum(0) - 1)[self.edge_index[:, edges]]
        membership = (kept.cumsum(0) - 1)[self.membership[nodes]]
        return type(self)(self.atoms[nodes], edge_index, self.bonds[edges], membership, self.classes[kept])

    def folds(self, count: int, seed: int) -> Iterator[tuple[Self, Self, Self]]:
        """Training, validation and test sets. Each stratified fold is the test once, and the next one validates."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self.classes)), self.classes))
        folds = torch.from_numpy(order.argsort() % count)
        for fold in range(count):
            test, validation = folds == fold, folds == (fold + 1) % count
            yield self.only(~test & ~validation), self.only(validation), self.only(test)


def read_mutag() -> Molecules:
    pairs, atoms, bonds, membership, classes = (
        torch.from_numpy(np.loadtxt(fetch("mutag", f"MUTAG_{part}.txt"), dtype=np.int64, delimiter=","))
        for part in ("A", "node_labels", "edge_labels", "graph_indicator", "graph_labels")
    )
    return Molecules(one_hot(atoms).float(), pairs.T - 1, one_hot(bonds).float(), membership - 1, (classes > 0).long())


class Labelled(NamedTuple):
    adjacency: np.ndarray  # [node, node], boolean and symmetric
    labels: np.ndarray  # [node], whole numbers


def random_graph(nodes: int, random: np.random.Generator) -> Labelled:
    """A connected graph with random labels: random edges, and then more until it is connected."""
    adjacency = np.triu(random.random((nodes, nodes)) < _EDGE_CHANCE, 1)
    while connected_components(adjacency, directed=False)[0] > 1:
        adjacency[tuple(random.choice(nodes, 2, replace=False))] = True
    return Labelled(adjacency | adjacency.T, random.integers(_LABELS, size=nodes))


def matched_nodes(graph: Labelled, pattern: Labelled) -> np.ndarray:
    """Which nodes lie in any copy of the pattern. A copy has its labels and edges, and may have more edges."""
    copies: list[list[int]] = [[]]
    for node, label in enumerate(pattern.labels):
        joined = np.flatnonzero(pattern.adjacency[node, :node])
        copies = [
            [*copy, candidate]
            for copy in copies
            for candidate in np.flatnonzero(graph.labels == label).tolist()
            if candidate not in copy and all(graph.adjacency[candidate, copy[earlier]] for earlier in joined)
        ]
    return np.isin(np.arange(len(graph.labels)), copies)


def hide_pattern(pattern: Labelled, graphs: int, nodes: int, random: np.random.Generator) -> tuple[Tensor, ...]:
    """Graphs that each hold the pattern, side by side: noisy labels [node, 1], edges, and 1 for a node in a copy."""
    hosts, size = [random_graph(nodes, random) for _ in range(graphs)], len(pattern.labels)
    for host in hosts:
        host.adjacency[:size, :size] |= pattern.adjacency
        host.labels[:size] = pattern.labels
    labels = random.normal(np.concatenate([host.labels for host in hosts]), _LABEL_NOISE)
    edges = np.hstack([np.stack(host.adjacency.nonzero()) + at * nodes for at, host in enumerate(hosts)])
    classes = np.concatenate([matched_nodes(host, pattern) for host in hosts])
    return torch.tensor(labels - (_LABELS - 1) / 2).float()[:, None], torch.tensor(edges), torch.tensor(classes).long()
