"""What the two passes share. They take a tile of samples at a time, so that its buffers stay in the cache.

Sequences are [step, sample, node, channel].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stforecast.nn.bases import Hops
from stforecast.nn.fused.launch import Launch
from stforecast.nn.fused.pointwise import Formula
from stforecast.nn.fused.sweeps import Region, spread

_BYTES_A_THREAD = 2 << 20
_FEWEST_ROWS_A_THREAD = 400  # or laying out the weights for each product would be the cost


class Recipe(NamedTuple):
    """What the kernels need to know of a recurrent cell."""

    equations: Sequence[Formula]  # one for each stage
    parts: int  # of the state
    hidden: int
    hops: Hops
    dtype: torch.dtype


class History(NamedTuple):
    """The activations that the forward pass saves for the backward pass."""

    states: Sequence[Tensor]  # each part, before every step and after the last
    results: Sequence[Tensor]  # of each stage but the last
    gates: Sequence[Tensor]  # of each stage, before its equation


class Workspace:
    """One layer's weights, inputs and scratch buffers, and the tiles into which its batch is cut."""

    def __init__(self, recipe: Recipe, parameters: Sequence[Tensor], x: Tensor, history: History) -> None:
        """`parameters` are each stage's weight [W_x, b, 0, W_h], and then any peepholes [node or 1, hidden]."""
        self.recipe, self.x, self.history, self.threads = recipe, x, history, torch.get_num_threads()
        _, batch, self.nodes, in_channels = x.shape
        stages, (gates, width) = len(recipe.equations), parameters[0].shape
        self.weights = [weight.to(recipe.dtype) for weight in parameters[:stages]]
        self.peepholes = [part.contiguous().expand(batch, self.nodes, -1) for part in parameters[stages:]]
        self.of_x, self.of_h = Region(0, in_channels), Region(width - recipe.hops.count * recipe.hidden, recipe.hidden)
        row_bytes = 2 * (gates + width) * recipe.dtype.itemsize
        rows = self.threads * max(_BYTES_A_THREAD // row_bytes, _FEWEST_ROWS_A_THREAD)
        size = math.ceil(batch / math.ceil(batch * self.nodes / rows))
        self.tiles = [range(start, min(start + size, batch)) for start in range(0, batch, size)]
        self.terms = self.scratch(width)
        self.terms[:, : self.of_h.start] = 1

    def scratch(self, width: int) -> Tensor:
        """[row, width] for one tile, and a few rows of zeros so that they can be shared out evenly."""
        rows = self.rows(self.tiles[0])
        scratch = self.x.new_empty(rows + self.threads, width, dtype=self.recipe.dtype)
        scratch[rows:] = 0
        return scratch

    def rows(self, tile: range) -> int:
        return len(tile) * self.nodes

    def by_node(self, scratch: Tensor) -> Tensor:
        return scratch[: self.rows(self.tiles[0])].view(-1, self.nodes, scratch.shape[1])

    def spreads(self, first_stage: int) -> tuple[Launch, list[Launch]]:
        """What fills `terms` from x alone, and from each stage's signal. The stage that runs first takes x along."""
        hops, terms, of_x = self.recipe.hops, self.by_node(self.terms), {self.of_x: self.x}
        return spread(hops, terms, of_x), [
            spread(hops, terms, (of_x if stage == first_stage else {}) | {self.of_h: signal})
            for stage, signal in enumerate([self.history.states[0], *self.history.results])
        ]
