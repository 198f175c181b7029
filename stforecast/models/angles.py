"""Directions among the scaled variables."""

import math

import torch
from torch import Tensor, nn

from stforecast.models.batch import Sizes

FULL_TURN = 4.0  # in scaled units


class Angles(nn.Module):
    """Its methods take [..., variable], of which the last may be left out, and do nothing where there is no angle."""

    is_angle: Tensor
    _indices: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.positions = list(sizes.angles)
        is_angle = torch.tensor([index in sizes.angles for index in range(sizes.variables)])
        self.register_buffer("is_angle", is_angle, persistent=False)
        self.register_buffer("_indices", torch.tensor(sizes.angles, dtype=torch.long), persistent=False)

    def turn(self, difference: Tensor, dim: int = -1) -> Tensor:
        """The shorter way round."""
        if not self.positions:
            return difference
        return difference - self._along(difference, dim) * FULL_TURN * (difference / FULL_TURN).round()

    def unfold(self, values: Tensor, dim: int = -1) -> Tensor:
        """An angle's sine in its place, and its cosine appended."""
        count = sum(index < values.shape[dim] for index in self.positions)
        if not count:
            return values
        radians = values * (2 * math.pi / FULL_TURN)
        cosines = radians.index_select(dim, self._indices[:count]).cos()
        return torch.cat([torch.where(self._along(values, dim), radians.sin(), values), cosines], dim)

    def _along(self, values: Tensor, dim: int) -> Tensor:
        return self.is_angle[: values.shape[dim]].view(-1, *[1] * (values.dim() - 1 - dim % values.dim()))
