"""Tree-structured LSTMs (Tai, Socher and Manning, 2015), evaluated a whole level of all trees at once."""

from typing import Self

import torch
from torch import Tensor, nn

NO_CHILD = -1


class Forest(nn.Module):
    """Any number of trees over numbered nodes. Trees may share a subtree, which is then evaluated once."""

    order: Tensor  # the nodes by rising height
    ranks: Tensor  # each node's place in that order
    child_rows: Tensor  # in that order: 0 for no child, or else the child's rank + 1

    def __init__(self, children: Tensor) -> None:
        """`children` is [node, arity], with NO_CHILD in the empty places."""
        super().__init__()
        present = children != NO_CHILD
        heights = children.new_zeros(len(children))
        for _ in range(len(children)):
            above = nn.functional.pad((heights[children] + 1) * present, (1, 0)).amax(dim=1)
            if above.equal(heights):
                break
            heights = above
        else:
            raise ValueError("the children form a cycle")
        order = heights.argsort(stable=True)
        ranks = order.argsort()
        self.level_sizes: list[int] = heights.bincount().tolist()
        self.arity = children.shape[1]
        for name, buffer in {
            "order": order,
            "ranks": ranks,
            "child_rows": ((ranks[children] + 1) * present)[order],
        }.items():
            self.register_buffer(name, buffer, persistent=False)

    @classmethod
    def from_parents(cls, parents: Tensor) -> Self:
        """The forest in which `parents` [node] is each node's parent, or negative for a root. Siblings keep order."""
        members = (parents >= 0).nonzero().flatten()
        members = members[parents[members].argsort(stable=True)]
        return cls(children_table(parents[members], members, len(parents)))


def children_table(parents: Tensor, children: Tensor, num_nodes: int) -> Tensor:
    """Lay pairs that are sorted by parent out as [node, arity]."""
    places = torch.arange(len(parents), device=parents.device) - torch.searchsorted(parents, parents)
    table = parents.new_full((num_nodes, int(places.max()) + 1 if len(places) else 0), NO_CHILD)
    return table.index_put((parents, places), children)


class _TreeLSTM(nn.Module):
    def __init__(self, in_channels: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.from_input = nn.Linear(in_channels, 4 * hidden)  # i, o, u, f

    def from_children(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """h [node, child, ..., hidden] → the children's share of i, o and u, and of each child's f."""
        raise NotImplementedError

    def forward(self, x: Tensor, forest: Forest) -> Tensor:
        """x [node, ..., in_channels] → h [node, ..., hidden]."""
        if len(x) != len(forest.order):
            raise ValueError(f"x has {len(x)} rows, but the forest has {len(forest.order)} nodes")
        inputs = self.from_input(x.index_select(0, forest.order))
        done_h = done_c = inputs.new_zeros(1, *x.shape[1:-1], self.hidden)  # row 0 stands for a missing child
        levels = zip(inputs.split(forest.level_sizes), forest.child_rows.split(forest.level_sizes), strict=True)
        for height, (level, rows) in enumerate(levels):
            iou, f = level.split([3 * self.hidden, self.hidden], dim=-1)
            kept: Tensor | int = 0
            if height:
                h_k, c_k = (done.index_select(0, rows.flatten()).unflatten(0, rows.shape) for done in (done_h, done_c))
                iou_from_children, f_from_children = self.from_children(h_k)
                iou, kept = iou + iou_from_children, ((f[:, None] + f_from_children).sigmoid() * c_k).sum(dim=1)
            i, o, u = iou.chunk(3, dim=-1)
            c = i.sigmoid() * u.tanh() + kept
            done_h, done_c = torch.cat([done_h, o.sigmoid() * c.tanh()]), torch.cat([done_c, c])
        return done_h.index_select(0, forest.ranks + 1)


class ChildSumTreeLSTM(_TreeLSTM):
    """i, o and u see U Σ_k h_k, and f_k sees U_f h_k: any number of children, in any order."""

    def __init__(self, in_channels: int, hidden: int) -> None:
        super().__init__(in_channels, hidden)
        self.from_sum = nn.Linear(hidden, 3 * hidden, bias=False)
        self.from_child = nn.Linear(hidden, hidden, bias=False)

    def from_children(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return self.from_sum(h.sum(dim=1)), self.from_child(h)


class NaryTreeLSTM(_TreeLSTM):
    """i, o and u see Σ_l U_l h_l, and f_k sees Σ_l U_kl h_l: up to `arity` children, in order."""

    def __init__(self, in_channels: int, hidden: int, arity: int = 2) -> None:
        super().__init__(in_channels, hidden)
        self.arity = arity
        self.from_all = nn.Linear(arity * hidden, (3 + arity) * hidden, bias=False)

    def from_children(self, h: Tensor) -> tuple[Tensor, Tensor]:
        count = h.shape[1]
        if count > self.arity:
            raise ValueError(f"a node has {count} children, but the arity is {self.arity}")
        weight = self.from_all.weight[: (3 + count) * self.hidden, : count * self.hidden]
        iou, f = nn.functional.linear(h.movedim(1, -2).flatten(-2), weight).tensor_split([3 * self.hidden], dim=-1)
        return iou, f.unflatten(-1, (count, self.hidden)).movedim(-2, 1)
