"""Products with a fixed sparse matrix, by the faster of the dense and sparse routes."""

from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

# A dense product wins above this share of non-zero entries, and for a matrix so small that the calls are the cost.
_DENSE_ABOVE = 0.35
_CPU_DENSE_NODES, _GPU_DENSE_NODES = 40, 2048

Derived = TypeVar("Derived")


class SparseMatrix(nn.Module):
    """A fixed square matrix, kept as plain index and value buffers, because sparse ones break DDP and deepcopy."""

    row_starts: Tensor  # each has a row for the matrix, and one for its transpose
    columns: Tensor
    values: Tensor

    def __init__(self, indices: Tensor, values: Tensor, num_nodes: int) -> None:
        """Repeated `indices` [2, entry] add up."""
        super().__init__()
        self.num_nodes = num_nodes
        matrix = torch.sparse_coo_tensor(indices, values, (num_nodes, num_nodes), check_invariants=True).coalesce()
        both = (matrix, matrix.t().coalesce())
        self._prefers_dense = len(matrix.values()) > _DENSE_ABOVE * num_nodes**2 or num_nodes <= _CPU_DENSE_NODES
        self._derived: dict[Hashable, Any] = {}
        buffers = {
            "row_starts": torch.stack(
                [torch.searchsorted(m.indices()[0], torch.arange(num_nodes + 1)) for m in both]
            ).int(),
            "columns": torch.stack([m.indices()[1] for m in both]).int(),
            "values": torch.stack([m.values() for m in both]),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.times(x)

    def times(self, x: Tensor, factor: float = 1) -> Tensor:
        """Multiply [node, ...] from the left. Nodes lead, so one product serves the whole batch."""
        if x.shape[0] != self.num_nodes:
            raise ValueError(f"the first axis must be the graph's {self.num_nodes} nodes, but x is {list(x.shape)}")
        if self.is_dense_for(x):
            dense = self.derived(("dense", factor, x.dtype), lambda: (factor * self.to_dense()).to(x.dtype))
            return torch.mm(dense, x.reshape(self.num_nodes, x.numel() // self.num_nodes)).view(x.shape)
        if x.requires_grad and torch.is_grad_enabled():
            return _SparseProduct.apply(self, False, factor, x)
        return self.sparse_product(False, factor, x)

    def sparse_product(self, transposed: bool, factor: float, x: Tensor) -> Tensor:
        """`factor` times the matrix or its transpose, times x. On the CPU `embedding_bag` beats CSR, and has bf16."""
        if not x.numel():
            return x.clone()
        side = int(transposed)
        columns, starts, values = self.derived(
            (side, factor, x.dtype),
            lambda: (self.columns[side], self.row_starts[side], (factor * self.values[side]).to(x.dtype)),
        )
        flat = x.detach().reshape(self.num_nodes, -1).contiguous()
        return torch.embedding_bag(flat, columns, starts, False, 0, False, values, True)[0].view(x.shape).detach()

    def is_dense_for(self, x: Tensor) -> bool:
        return self._prefers_dense or (x.is_cuda and self.num_nodes <= _GPU_DENSE_NODES)

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """The result of `make`, cached until the buffers change their device or type."""
        if key not in self._derived:
            with torch.inference_mode(False), torch.autocast(self.values.device.type, enabled=False):
                self._derived[key] = make()
        return self._derived[key]

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        self._derived = {}
        return super()._apply(*arguments, **options)

    @classmethod
    def require(cls, graph: object) -> None:
        """Refuse a graph of another class, which would multiply too, and silently be another filter."""
        if not isinstance(graph, cls):
            name = cls.__name__
            raise TypeError(
                f"this layer needs a {name}(edge_index, edge_weight, num_nodes), not a {type(graph).__name__}"
            )

    def to_sparse(self) -> Tensor:
        shape = (self.num_nodes, self.num_nodes)
        return torch.sparse_coo_tensor(torch.stack(self._indices()), self.values[0], shape, check_invariants=True)

    def to_dense(self) -> Tensor:
        """The dense matrix, in float64. It avoids sparse tensors, which `torch.compile` cannot trace."""
        empty = self.values.new_zeros(self.num_nodes, self.num_nodes, dtype=torch.float64)
        return empty.index_put(self._indices(), self.values[0].double())

    def _indices(self) -> tuple[Tensor, Tensor]:
        nodes, counts = torch.arange(self.num_nodes, device=self.values.device), self.row_starts[0].diff()
        return nodes.repeat_interleave(counts, output_size=self.values.shape[1]), self.columns[0].long()


class _SparseProduct(torch.autograd.Function):
    """The sparse product as a step of autograd, which would otherwise transpose the matrix at every call."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, transposed: bool, factor: float, x: Tensor) -> Tensor:
        ctx.transpose = (matrix, not transposed, factor)
        return matrix.sparse_product(transposed, factor, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None, Tensor]:
        return None, None, None, _SparseProduct.apply(*ctx.transpose, gradient)
