"""The part of a network that belongs to single nodes. All other weights are shared by the nodes."""

import torch
from torch import Tensor, nn

from stforecast.models.batch import NodeArrays
from stforecast.models.exchange import LeaderExchange

NODE_CHANNELS = 16


class NodeParameters(nn.Module):
    """Each node's learnt embedding, static inputs, scale and leaders. A new node needs a row in each."""

    statics: Tensor  # [node, channel]
    scale: Tensor  # [variable, node, 1]
    offset: Tensor  # the same: what keeps a reading of 0 in its place, once a node's readings are divided by its scale

    def __init__(self, arrays: NodeArrays, has_exchange: bool) -> None:
        super().__init__()
        scale = torch.from_numpy(arrays.scale).T[..., None].contiguous()
        self.register_buffer("statics", torch.from_numpy(arrays.statics), persistent=False)
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("offset", torch.from_numpy(arrays.zeros)[:, None, None] * (1 - 1 / scale), False)
        self.embedding = nn.Parameter(0.1 * torch.randn(len(arrays.scale), NODE_CHANNELS))
        self.exchange = LeaderExchange(arrays.leaders) if has_exchange and arrays.leaders.nodes.size else None
