"""A graph's matrices, each built once: the scaled Laplacian, GCN's Â and the random walk's P."""

from functools import partial
from typing import Self

import torch
from torch import Tensor

from stforecast.nn.bases import Basis, Hops, identity, nearby_first
from stforecast.nn.sparse import SparseMatrix

_EXACT_EIGENVALUE_NODES = 1000
_LANCZOS_STEPS = 200
_MOST_NODES_FOR_EIGENVECTORS = 5000
# Beyond both of these, dense products win back all that the fused path saves.
_MOST_NEIGHBOURS_TO_HOP, _MOST_DENSITY_TO_HOP = 100, 0.2


class ChebGraph(SparseMatrix):
    """The scaled Laplacian L̃ = 2L/λ_max − I, with L = I − D^-½ A D^-½. `lambda_max` is computed where it is None.

    A is made symmetric by max(A, Aᵀ) and loses its loops; `edge_index` and `edge_weight` hold the result, and
    `was_symmetric` tells whether the given A, with repeated edges added up, was the same.
    """

    edge_index: Tensor
    edge_weight: Tensor

    def __init__(
        self, edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int, lambda_max: float | None = None
    ) -> None:
        given_edges, given_weights = _checked(edge_index, edge_weight, num_nodes)
        edges, weights = _symmetrised(given_edges, given_weights, num_nodes)
        indices, values = _with_diagonal(edges, -_normalised(edges, weights, num_nodes), num_nodes)
        if lambda_max is None:
            lambda_max = _largest_eigenvalue(_coalesced(indices, values, num_nodes))
        if not lambda_max > 0:
            raise ValueError(f"lambda_max must be positive, not {lambda_max}")
        super().__init__(indices, 2 * values / lambda_max - (indices[0] == indices[1]).double(), num_nodes)
        self.lambda_max = lambda_max
        apart = given_edges[0] != given_edges[1]
        given = _coalesced(given_edges[:, apart], given_weights[apart], num_nodes)
        self.was_symmetric = given.indices().equal(edges) and given.values().allclose(weights, rtol=1e-6, atol=0)
        self.register_buffer("edge_index", edges, persistent=False)
        self.register_buffer("edge_weight", weights, persistent=False)
        _place_like(self, edge_index, edge_weight)

    def chebyshev(self, x: Tensor, terms: int) -> list[Tensor]:
        """T_k(L̃) x for k < `terms`, by T_0 = I, T_1 = L̃ and T_k = 2 L̃ T_{k−1} − T_{k−2}."""
        basis = [x] if terms == 1 else [x, self.times(x)]
        while len(basis) < terms:
            basis.append(self.times(basis[-1], 2).sub_(basis[-2]))
        return basis

    def basis(self, terms: int) -> Basis:
        """The Chebyshev basis, as a recurrent cell takes it."""
        neighbours = self.values.shape[1] / self.num_nodes
        is_sparse = neighbours <= max(_MOST_NEIGHBOURS_TO_HOP, _MOST_DENSITY_TO_HOP * self.num_nodes)
        hops = partial(self.derived, ("hops", terms), partial(self._hops, terms))
        return Basis(partial(self.chebyshev, terms=terms), hops if is_sparse else None)

    def _hops(self, terms: int) -> Hops:
        scaled, minus_one = self.to_sparse(), -identity(self.num_nodes)
        products = [(k, k - 1, min(k, 2) * scaled) for k in range(1, terms)]
        return Hops(nearby_first(scaled), terms, 0, products + [(k, k - 2, minus_one) for k in range(2, terms)])

    def chebyshev_sum(self, signals: Tensor) -> Tensor:
        """Σ_k T_k(L̃) x_k for [node, ..., k, channel]. L̃ is symmetric, so this is the gradient of `chebyshev`."""
        terms, by_term = signals.shape[-2], signals.movedim(-2, 0)
        # Sums over short slices are not vectorised, and copying them is.
        (*others, total), earlier = by_term.contiguous().unbind(), None
        for k in reversed(range(terms - 1)):  # Clenshaw's recursion
            following = self.times(total, 2 if k else 1).add_(others[k])
            total, earlier = following if earlier is None else following.sub_(earlier), total
        return total

    def laplacian(self, x: Tensor) -> Tensor:
        """L x."""
        return (self(x) + x) * (self.lambda_max / 2)

    def eigenvectors(self) -> Tensor:
        """U in L = U Λ Uᵀ, by rising eigenvalue."""
        if self.num_nodes > _MOST_NODES_FOR_EIGENVECTORS:
            raise ValueError(f"eigenvectors are limited to {_MOST_NODES_FOR_EIGENVECTORS} nodes; use ChebConv")
        return self.derived("U", lambda: torch.linalg.eigh(self.to_dense().cpu()).eigenvectors.to(self.values))


class GCNGraph(SparseMatrix):
    """Â = D̃^-½ (A + I) D̃^-½, with A made symmetric by max(A, Aᵀ) and without loops of its own."""

    def __init__(self, edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> None:
        edges, weights = _with_diagonal(
            *_symmetrised(*_checked(edge_index, edge_weight, num_nodes), num_nodes), num_nodes
        )
        super().__init__(edges, _normalised(edges, weights, num_nodes), num_nodes)
        _place_like(self, edge_index, edge_weight)


class DiffusionGraph(SparseMatrix):
    """P, the row-normalised adjacency: a node averages the targets of its edges. Directions are kept."""

    def __init__(self, edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> None:
        edges, weights = _checked(edge_index, edge_weight, num_nodes)
        super().__init__(edges, weights / degrees(edges, weights, num_nodes)[edges[0]], num_nodes)
        _place_like(self, edge_index, edge_weight)

    @classmethod
    def with_edge_nodes(cls, edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> Self:
        """A' = [[A, Bᵀ], [B, 0]]: after the nodes, each listed edge becomes a node that is joined to its two ends."""
        edges, weights = _symmetrised(*_checked(edge_index, edge_weight, num_nodes), num_nodes)
        count = edge_index.shape[1]
        incidence = torch.stack([num_nodes + torch.arange(count).repeat(2), edge_index.cpu().flatten()])
        edges = torch.cat([edges, incidence, incidence.flip(0)], dim=1)
        graph = cls(edges, torch.cat([weights, weights.new_ones(4 * count)]), num_nodes + count)
        _place_like(graph, edge_index, edge_weight)
        return graph


def degrees(edges: Tensor, weights: Tensor, num_nodes: int) -> Tensor:
    return weights.new_zeros(num_nodes).index_add(0, edges[0], weights)


def _checked(edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The edges of positive weight, on the CPU and in float64."""
    edges = edge_index.cpu().long()
    weights = (torch.ones(edges.shape[1]) if edge_weight is None else edge_weight.detach().cpu()).double()
    if not ((edges >= 0) & (edges < num_nodes)).all():
        raise ValueError(f"edge_index must lie between 0 and {num_nodes - 1}")
    if not (weights.isfinite() & (weights >= 0)).all():
        raise ValueError("edge_weight must be finite and not negative")
    return edges[:, weights > 0], weights[weights > 0]


def _symmetrised(edges: Tensor, weights: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    apart = edges[0] != edges[1]
    rows, columns = torch.cat([edges[:, apart], edges[:, apart].flip(0)], dim=1)
    keys, slots = torch.unique(rows * num_nodes + columns, return_inverse=True)
    heaviest = weights.new_zeros(len(keys)).scatter_reduce(0, slots, weights[apart].repeat(2), "amax")
    return torch.stack([keys // num_nodes, keys % num_nodes]), heaviest


def _normalised(edges: Tensor, weights: Tensor, num_nodes: int) -> Tensor:
    """The entries of D^-½ A D^-½."""
    return weights / degrees(edges, weights, num_nodes).sqrt()[edges].prod(dim=0)


def _with_diagonal(edges: Tensor, values: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Add I."""
    return torch.cat([edges, torch.arange(num_nodes).expand(2, -1)], 1), torch.cat([values, values.new_ones(num_nodes)])


def _coalesced(indices: Tensor, values: Tensor, num_nodes: int) -> Tensor:
    return torch.sparse_coo_tensor(indices, values, (num_nodes, num_nodes), check_invariants=True).coalesce()


def _place_like(matrix: SparseMatrix, edge_index: Tensor, edge_weight: Tensor | None) -> None:
    """Move the matrix to the edges' device. It is built in float64, and stays so only for float64 weights."""
    is_double = edge_weight is not None and edge_weight.dtype == torch.float64
    matrix.to(edge_index.device, torch.float64 if is_double else torch.get_default_dtype())


def _largest_eigenvalue(matrix: Tensor) -> float:
    if len(matrix) <= _EXACT_EIGENVALUE_NODES:
        return float(torch.linalg.eigvalsh(matrix.to_dense())[-1])
    # Lanczos: torch's own lobpcg stalls where the top eigenvalues crowd, as they do on roads.
    vector = torch.randn(len(matrix), dtype=matrix.dtype, generator=torch.Generator().manual_seed(0))
    vector, previous, norm = vector / vector.norm(), torch.zeros_like(vector), 0.0
    tridiagonal = torch.zeros(_LANCZOS_STEPS + 1, _LANCZOS_STEPS + 1, dtype=matrix.dtype)
    for step in range(_LANCZOS_STEPS):
        residual = matrix @ vector - norm * previous
        tridiagonal[step, step] = residual @ vector
        residual -= tridiagonal[step, step] * vector
        norm = float(residual.norm())
        if norm < 1e-10:
            break
        tridiagonal[step + 1, step] = norm
        vector, previous = residual / norm, vector
    return float(torch.linalg.eigvalsh(tridiagonal[:-1, :-1])[-1])
