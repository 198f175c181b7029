"""Models without a notion of time as backbones. A node's features are its whole window."""

import torch
from torch import Tensor, nn

from stforecast.models.spec import BackboneSpec
from stforecast.nn import DCNN, ChildSumTreeLSTM, DiffusionGraph, Forest, GCNConv, GCNGraph, NaryTreeLSTM, ScarselliGNN
from stforecast.nn.graphs import degrees
from stforecast.nn.tree_lstm import NO_CHILD, children_table

_SCARSELLI_STATE = 8
_SCARSELLI_TOLERANCE = 1e-3
_TREE_ARITY = 3


class GCNBackbone(nn.Module):
    """Â ReLU(Â X W⁰) W¹."""

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.graph = GCNGraph(spec.graph.edge_index, spec.graph.edge_weight, spec.graph.num_nodes)
        self.first = GCNConv(spec.steps * spec.in_channels, spec.hidden)
        self.second = GCNConv(spec.hidden, spec.hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(_node_features(x), self.graph).relu(), self.graph).transpose(0, 1)


class DCNNBackbone(nn.Module):
    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.graph = DiffusionGraph(spec.graph.edge_index, spec.graph.edge_weight, spec.graph.num_nodes)
        self.layer = DCNN(spec.steps * spec.in_channels, spec.hidden, spec.settings.hops)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(_node_features(x), self.graph).transpose(0, 1)


class ScarselliBackbone(nn.Module):
    """An edge's label is its share of the node's total weight, which also scales its message."""

    shares: Tensor

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.graph = graph = spec.graph
        totals = degrees(graph.edge_index, graph.edge_weight, graph.num_nodes)
        self.register_buffer("shares", graph.edge_weight / totals[graph.edge_index[1]], persistent=False)
        self.layer = ScarselliGNN(
            spec.steps * spec.in_channels,
            _SCARSELLI_STATE,
            spec.hidden,
            edge_channels=1,
            tolerance=_SCARSELLI_TOLERANCE,
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        outputs, penalty = self.layer(_node_features(x), self.graph.edge_index, self.shares[:, None], self.shares)
        return outputs.transpose(0, 1), penalty


class TreeLSTMBackbone(nn.Module):
    """Each node is the root of a tree, `hops` deep, whose children are a node's strongest neighbours, strongest first.

    A node has the same subtree wherever it stands at a given height, so each level has only one row for it.
    """

    def __init__(self, spec: BackboneSpec, ordered: bool) -> None:
        super().__init__()
        self.nodes, self.levels = spec.graph.num_nodes, spec.settings.hops + 1
        edges = spec.graph.edge_index[:, spec.graph.edge_weight.argsort(descending=True, stable=True)]
        owners, neighbours = edges[:, edges[0].argsort(stable=True)]
        strongest = children_table(owners, neighbours, self.nodes)[:, :_TREE_ARITY]
        upper = [
            strongest.where(strongest == NO_CHILD, strongest + below * self.nodes) for below in range(self.levels - 1)
        ]
        self.forest = Forest(torch.cat([torch.full_like(strongest, NO_CHILD), *upper]))
        sizes = (spec.steps * spec.in_channels, spec.hidden)
        self.layer = NaryTreeLSTM(*sizes, _TREE_ARITY) if ordered else ChildSumTreeLSTM(*sizes)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(_node_features(x).repeat(self.levels, 1, 1), self.forest)[-self.nodes :].transpose(0, 1)


def _node_features(x: Tensor) -> Tensor:
    """[batch, step, node, channel] → [node, batch, feature]."""
    return x.permute(2, 0, 1, 3).flatten(2)
