"""Bases: what turns a signal [node, ...] into the terms that a recurrent cell's weights multiply, such as T_k(L̃) x."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

Hop = tuple[int, int, Tensor]  # (k, j, M): term k gains M times term j. M [node, node] is sparse


class Sweep(NamedTuple):
    """A basis's sparse products as tables for a kernel: stage by stage, each row becomes a weighted sum of rows."""

    rows: Tensor  # [stage, node, 4]: a node, a term, and where the entries of that row start and stop
    sources: Tensor  # [1, entry, 2]: a node and a term
    weights: Tensor  # [1, entry, 1]


class Hops:
    """A basis as sparse products, for the fused path. Term `own` is the signal, and the others follow in order."""

    def __init__(self, visits: Tensor, count: int, own: int, hops: Sequence[Hop]) -> None:
        """`visits` is the order in which to take the nodes."""
        self.count, self.own = count, own
        order = [own, *(term for term in range(count) if term != own)]
        self.forward = _sweep(visits, order[1:], hops)
        # A term's gradient is its own, and that of each term which it went into.
        sources = [term for term in reversed(order) if any(source == term for _, source, _ in hops)]
        kept = [(term, term, identity(len(visits))) for term in sources]
        self.backward = _sweep(visits, sources, [*kept, *((j, k, matrix.t()) for k, j, matrix in hops)])


class Basis(NamedTuple):
    """A function from a signal to its terms, and the same as sparse products for the fused path."""

    terms: Callable[[Tensor], Sequence[Tensor]]
    hops: Callable[[], Hops] | None = None  # None where the plain path is the faster


def unchanged(signal: Tensor) -> list[Tensor]:
    return [signal]


def pointwise_basis(nodes: int) -> Basis:
    """The basis whose one term is the signal itself, for an ordinary recurrent cell at each node."""
    return Basis(unchanged, partial(_no_hops, nodes))


def identity(nodes: int) -> Tensor:
    return ones_at(torch.arange(nodes).expand(2, -1), nodes)


def ones_at(indices: Tensor, nodes: int) -> Tensor:
    return torch.sparse_coo_tensor(indices, torch.ones(indices.shape[1]), (nodes, nodes), check_invariants=True)


@lru_cache(maxsize=8)
def _no_hops(nodes: int) -> Hops:
    return Hops(torch.arange(nodes), 1, 0, [])


def nearby_first(matrix: Tensor) -> Tensor:
    """An order of the nodes that keeps neighbours together, so that the rows which one needs are still in the cache."""
    nodes, (rows, columns) = len(matrix), matrix.coalesce().indices()
    starts, neighbours = torch.searchsorted(rows, torch.arange(nodes + 1)).tolist(), columns.tolist()
    seen: dict[int, None] = {}
    waiting = list(reversed(range(nodes)))
    while waiting:
        node = waiting.pop()
        fresh = [other for other in (node, *neighbours[starts[node] : starts[node + 1]]) if other not in seen]
        seen.update(dict.fromkeys(fresh))
        waiting += fresh
    return torch.tensor(list(seen))


def _sweep(visits: Tensor, targets: Sequence[int], hops: Sequence[Hop]) -> Sweep:
    nodes, turns = len(visits), visits.argsort()
    entries, weights = [visits.new_zeros(3, 0)], [torch.zeros(0)]
    for target, source, matrix in hops:
        matrix = matrix.coalesce()
        receivers, senders = matrix.indices()
        rows = targets.index(target) * nodes + turns[receivers]
        entries.append(torch.stack([rows, senders, torch.full_like(senders, source)]))
        weights.append(matrix.values())
    rows, order = torch.cat(entries, dim=1)[0].sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(len(targets) * nodes + 1))
    terms = torch.tensor(targets, dtype=torch.long).repeat_interleave(nodes)
    return Sweep(
        torch.stack([visits.repeat(len(targets)), terms, starts[:-1], starts[1:]], dim=-1).view(-1, nodes, 4),
        torch.cat(entries, dim=1)[1:, order].T.contiguous()[None],
        torch.cat(weights)[order].float().view(1, -1, 1),
    )
