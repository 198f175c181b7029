"""Products with a fixed sparse matrix, by the faster of the dense and CSR routes."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

# A dense product wins above this share of non-zero entries. GPUs multiply small dense matrices almost for free.
_DENSE_ABOVE = 0.1
_GPU_DENSE_NODES = 2048


class SparseMatrix(nn.Module):
    """A square matrix kept as plain index and value buffers, because sparse ones break DDP and deepcopy."""

    row_starts: Tensor  # each has a row for the matrix, and one for its transpose
    columns: Tensor
    values: Tensor
    dense: Tensor | None

    def __init__(self, indices: Tensor, values: Tensor, num_nodes: int) -> None:
        """Repeated `indices` [2, entry] add up."""
        super().__init__()
        self.num_nodes = num_nodes
        matrix = torch.sparse_coo_tensor(indices, values, (num_nodes, num_nodes), check_invariants=True).coalesce()
        both = (matrix, matrix.t().coalesce())
        self._prefers_dense = len(matrix.values()) > _DENSE_ABOVE * num_nodes**2
        buffers = {
            "row_starts": torch.stack(
                [torch.searchsorted(m.indices()[0], torch.arange(num_nodes + 1)) for m in both]
            ).int(),
            "columns": torch.stack([m.indices()[1] for m in both]).int(),
            "values": torch.stack([m.values() for m in both]),
            "dense": matrix.to_dense() if self._prefers_dense or num_nodes <= _GPU_DENSE_NODES else None,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Multiply [node, ...] from the left. Nodes lead, so one product serves the whole batch."""
        if len(x) != self.num_nodes:
            raise ValueError(f"the first axis must be the graph's {self.num_nodes} nodes, but x is {list(x.shape)}")
        flat = x.reshape(len(x), x[0].numel())
        if self.dense is not None and (self._prefers_dense or x.is_cuda):
            return (self.dense.to(x.dtype) @ flat).view(x.shape)
        # CSR products have no half-precision kernel on the CPU.
        flat = flat.to(torch.promote_types(x.dtype, torch.float32))
        return _CSRProduct.apply(self, False, flat).to(x.dtype).view(x.shape)

    @classmethod
    def require(cls, graph: object) -> None:
        """Any kind of matrix would multiply, and silently be another filter."""
        if not isinstance(graph, cls):
            name = cls.__name__
            raise TypeError(
                f"this layer needs a {name}(edge_index, edge_weight, num_nodes), not a {type(graph).__name__}"
            )

    def csr(self, transposed: bool, dtype: torch.dtype) -> Tensor:
        parts = self.row_starts[int(transposed)], self.columns[int(transposed)], self.values[int(transposed)].to(dtype)
        with warnings.catch_warnings(action="ignore"):  # "CSR support is in beta"
            return torch.sparse_csr_tensor(*parts, (self.num_nodes, self.num_nodes), check_invariants=False)


class _CSRProduct(torch.autograd.Function):
    """Spares autograd from transposing the matrix at every step."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, transposed: bool, x: Tensor) -> Tensor:
        ctx.matrix, ctx.transposed = matrix, transposed
        with torch.autocast(x.device.type, enabled=False):
            return matrix.csr(transposed, x.dtype) @ x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _CSRProduct.apply(ctx.matrix, not ctx.transposed, gradient.contiguous())
