"""Directions among the scaled variables."""

import torch
from torch import Tensor, nn

from stforecast.angles import SCALED_TURN, shorter_way, to_vector
from stforecast.models.batch import Sizes


class Angles(nn.Module):
    """Which variables are angles. Its methods take [..., variable], of which the last may be left out."""

    is_angle: Tensor
    _indices: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.positions = list(sizes.angles)
        is_angle = torch.tensor([index in sizes.angles for index in range(sizes.variables)])
        self.register_buffer("is_angle", is_angle, persistent=False)
        self.register_buffer("_indices", torch.tensor(sizes.angles, dtype=torch.long), persistent=False)

    def shorter_way(self, difference: Tensor, dim: int = -1) -> Tensor:
        return shorter_way(difference, self._along(difference, dim), SCALED_TURN) if self.positions else difference

    def unfold(self, values: Tensor, dim: int = -1) -> Tensor:
        """The values with an angle's sine in its place, and its cosine appended."""
        count = sum(index < values.shape[dim] for index in self.positions)
        if not count:
            return values
        sines, cosines = to_vector(values, SCALED_TURN, torch)
        appended = cosines.index_select(dim, self._indices[:count])
        return torch.cat([torch.where(self._along(values, dim), sines, values), appended], dim)

    def _along(self, values: Tensor, dim: int) -> Tensor:
        return self.is_angle[: values.shape[dim]].view(-1, *[1] * (values.dim() - 1 - dim % values.dim()))
