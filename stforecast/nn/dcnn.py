"""The diffusion-convolutional neural network (Atwood and Towsley, 2016). This is not DCRNN."""

import torch
from torch import Tensor, nn

from stforecast.nn.graphs import DiffusionGraph


class DCNN(nn.Module):
    """Z = tanh(W^c ⊙ P* X), with P* the powers 0 to `hops` of P, then a dense layer on the flattened Z."""

    def __init__(self, in_channels: int, out_channels: int, hops: int) -> None:
        super().__init__()
        self.hops = hops
        self.diffusion_weight = nn.Parameter(1 + 0.1 * torch.randn(hops + 1, in_channels))
        self.dense = nn.Linear((hops + 1) * in_channels, out_channels)

    def forward(self, x: Tensor, graph: DiffusionGraph) -> Tensor:
        """The node form: [node, ..., in_channels] → [node, ..., out_channels]."""
        return self.read(self.diffuse(x, graph))

    def graphs(self, x: Tensor, graph: DiffusionGraph, membership: Tensor) -> Tensor:
        """The graph form, for several graphs laid side by side. `membership` [node] numbers each node's graph."""
        diffused, sizes = self.diffuse(x, graph), membership.bincount()
        totals = diffused.new_zeros(len(sizes), *diffused.shape[1:]).index_add(0, membership, diffused)
        return self.read((totals.movedim(0, -1) / sizes.clamp(min=1)).movedim(-1, 0))

    def edges(self, x: Tensor, graph: DiffusionGraph, edge_features: Tensor | None = None) -> Tensor:
        """The edge form, on `DiffusionGraph.with_edge_nodes`: a row for each edge. Its features default to zero."""
        if edge_features is None:
            edge_features = x.new_zeros(graph.num_nodes - len(x), *x.shape[1:])
        return self.read(self.diffuse(torch.cat([x, edge_features]), graph)[len(x) :])

    def diffuse(self, x: Tensor, graph: DiffusionGraph) -> Tensor:
        """P* X, [node, ..., hop, in_channels]. It has no weights, so fixed features need it only once."""
        DiffusionGraph.require(graph)
        powers = [x]
        for _ in range(self.hops):
            powers.append(graph(powers[-1]))
        return torch.stack(powers, dim=-2)

    def read(self, diffused: Tensor) -> Tensor:
        """The outputs, from the result of `diffuse`."""
        return self.dense((self.diffusion_weight * diffused).tanh().flatten(-2))
