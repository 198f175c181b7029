"""Chebyshev graph convolution (Defferrard, Bresson and Vandergheynst, 2016)."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

_EXACT_EIGENVALUE_NODES = 1000
_LANCZOS_STEPS = 200
# A dense product wins above this share of non-zero entries. GPUs multiply small dense matrices almost for free.
_DENSE_ABOVE = 0.1
_GPU_DENSE_NODES = 2048


class ChebGraph(nn.Module):
    """The scaled Laplacian 2L/λ_max − I, with L = I − D^-½ A D^-½, built once.

    A is made symmetric by max(A, Aᵀ) and loses its loops. `lambda_max` is computed where it is None.
    """

    row_starts: Tensor
    columns: Tensor
    values: Tensor
    dense: Tensor | None

    def __init__(
        self, edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int, lambda_max: float | None = None
    ) -> None:
        super().__init__()
        self.num_nodes = num_nodes
        (rows, columns), adjacency = _normalised_adjacency(edge_index, edge_weight, num_nodes)
        diagonal = torch.arange(num_nodes)
        laplacian = torch.sparse_coo_tensor(
            torch.stack([torch.cat([rows, diagonal]), torch.cat([columns, diagonal])]),
            torch.cat([-adjacency, adjacency.new_ones(num_nodes)]),
            (num_nodes, num_nodes),
            check_invariants=True,
        ).coalesce()
        self.lambda_max = _largest_eigenvalue(laplacian) if lambda_max is None else lambda_max
        if not self.lambda_max > 0:
            raise ValueError(f"lambda_max must be positive, not {lambda_max}")
        rows, columns = laplacian.indices()
        values = 2 * laplacian.values() / self.lambda_max - (rows == columns).double()
        values = values.to(torch.promote_types(torch.get_default_dtype(), getattr(edge_weight, "dtype", torch.bool)))

        # Plain index and value buffers, because sparse ones break DDP and deepcopy.
        row_starts = torch.searchsorted(rows, torch.arange(num_nodes + 1))
        buffers = {"row_starts": row_starts.int(), "columns": columns.int(), "values": values, "dense": None}
        self._prefers_dense = len(values) > _DENSE_ABOVE * num_nodes**2
        if self._prefers_dense or num_nodes <= _GPU_DENSE_NODES:
            buffers["dense"] = values.new_zeros(num_nodes, num_nodes).index_put((rows, columns), values)
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        self.to(edge_index.device)

    def forward(self, x: Tensor) -> Tensor:
        """Multiply [node, ...] by the scaled Laplacian."""
        flat = x.reshape(self.num_nodes, -1)
        if self.dense is not None and (self._prefers_dense or x.is_cuda):
            return (self.dense.to(x.dtype) @ flat).view(x.shape)
        # CSR products have no half-precision kernel on the CPU.
        dtype = torch.promote_types(x.dtype, torch.float32)
        with warnings.catch_warnings(action="ignore"):  # "CSR support is in beta"
            size = (self.num_nodes, self.num_nodes)
            matrix = torch.sparse_csr_tensor(
                self.row_starts, self.columns, self.values.to(dtype), size, check_invariants=False
            )
        return _SymmetricProduct.apply(matrix, flat.to(dtype)).to(x.dtype).view(x.shape)

    def chebyshev(self, x: Tensor, terms: int) -> list[Tensor]:
        """T_k(L̃) x for k < `terms`, by T_0 = I, T_1 = L̃ and T_k = 2 L̃ T_{k−1} − T_{k−2}."""
        if terms < 1:
            raise ValueError(f"cheb_terms must be at least 1, not {terms}")
        basis = [x] if terms == 1 else [x, self(x)]
        while len(basis) < terms:
            basis.append(2 * self(basis[-1]) - basis[-2])
        return basis


class ChebConv(nn.Module):
    """Σ_k T_k(L̃) x Θ_k over `cheb_terms` terms, which reach `cheb_terms` − 1 hops."""

    def __init__(self, in_channels: int, out_channels: int, cheb_terms: int, bias: bool = True) -> None:
        super().__init__()
        self.cheb_terms = cheb_terms
        self.linear = nn.Linear(cheb_terms * in_channels, out_channels, bias)  # [Θ_0 Θ_1 …] side by side

    def forward(self, x: Tensor, graph: ChebGraph) -> Tensor:
        """[node, ..., in_channels] → [node, ..., out_channels]. Nodes lead, so one product serves the whole batch."""
        return self.linear(torch.cat(graph.chebyshev(x, self.cheb_terms), dim=-1))


class _SymmetricProduct(torch.autograd.Function):
    """Spares autograd from transposing a sparse matrix that is its own transpose."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        with torch.autocast(x.device.type, enabled=False):
            return matrix @ x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _SymmetricProduct.apply(ctx.matrix, gradient.contiguous())


def _normalised_adjacency(edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The entries of D^-½ A D^-½, in float64."""
    edges = edge_index.cpu().long()
    weights = (torch.ones(edges.shape[1]) if edge_weight is None else edge_weight.detach().cpu()).double()
    if not ((edges >= 0) & (edges < num_nodes)).all():
        raise ValueError(f"edge_index must lie between 0 and {num_nodes - 1}")
    if not (weights.isfinite() & (weights >= 0)).all():
        raise ValueError("edge_weight must be finite and not negative")
    kept = (edges[0] != edges[1]) & (weights > 0)
    rows, columns = torch.cat([edges[:, kept], edges[:, kept].flip(0)], dim=1)
    keys, slots = torch.unique(rows * num_nodes + columns, return_inverse=True)
    weights = weights.new_zeros(len(keys)).scatter_reduce(0, slots, weights[kept].repeat(2), "amax")
    rows, columns = keys // num_nodes, keys % num_nodes
    root_degree = weights.new_zeros(num_nodes).index_add(0, rows, weights).sqrt()
    return torch.stack([rows, columns]), weights / root_degree[rows] / root_degree[columns]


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
