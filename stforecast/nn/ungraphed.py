"""The GCRN's relatives without a graph: the same cells over a dense product and over a 2-D convolution."""

from functools import lru_cache, partial
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from stforecast.nn.bases import Basis, Hops, ones_at, unchanged
from stforecast.nn.cells import CellStack, State


class FCLSTM(nn.Module):
    """One ordinary cell over all nodes' values as one vector."""

    def __init__(
        self,
        num_nodes: int,
        in_channels: int,
        hidden: int,
        cell: str = "lstm",
        peepholes: bool = False,
        layers: int = 1,
    ) -> None:
        super().__init__()
        self.cells = CellStack(cell, num_nodes * in_channels, hidden, 1, layers, (hidden,) if peepholes else None)

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """[batch, time, node, in_channels] → [batch, time, hidden], and the last state."""
        return self.cells(x.flatten(2), Basis(unchanged), state)


class ConvLSTM(nn.Module):
    """Model 2 with a zero-padded 2-D convolution in place of the graph's (Shi et al., 2015)."""

    def __init__(
        self,
        in_channels: int,
        hidden: int,
        kernel_size: int,
        cell: str = "lstm",
        peepholes: bool = False,
        layers: int = 1,
    ) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, not {kernel_size}")
        self.kernel_size = kernel_size
        self.cells = CellStack(cell, in_channels, hidden, kernel_size**2, layers, (hidden,) if peepholes else None)

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """[batch, time, height, width, in_channels] → [batch, time, height, width, hidden], and the last state."""
        image = (x.shape[2], x.shape[3], self.kernel_size)
        basis = Basis(partial(_shifts, *image), partial(_hops, *image))
        outputs, last = self.cells.by_node(x.flatten(2, 3), basis, tuple(part.flatten(1, 2) for part in state or ()))
        return outputs.unflatten(2, image[:2]), tuple(part.unflatten(1, image[:2]) for part in last)


def _shifts(height: int, width: int, size: int, signal: Tensor) -> list[Tensor]:
    """[pixel, ...] moved by each offset of the kernel, with zeros from beyond the edge."""
    padded = pad(signal.unflatten(0, (height, width)), [0, 0] * (signal.dim() - 1) + [size // 2] * 4)
    offsets = product(range(size), repeat=2)
    return [padded[row : row + height, column : column + width].flatten(0, 1) for row, column in offsets]


@lru_cache(maxsize=8)
def _hops(height: int, width: int, size: int) -> Hops:
    pixels, centre = torch.arange(height * width), size**2 // 2
    hops = [
        (term, centre, ones_at(torch.stack([pixels, numbers - 1])[:, numbers > 0], len(pixels)))
        for term, numbers in enumerate(_shifts(height, width, size, pixels + 1))
        if term != centre
    ]
    return Hops(pixels, size**2, centre, hops)
