"""The part of a network that belongs to single nodes. Only a few backbones have weights for single nodes too."""

import torch
from torch import Tensor, nn

from stforecast.models.batch import NodeArrays
from stforecast.models.exchange import LeaderExchange

NODE_CHANNELS = 16


class NodeParameters(nn.Module):
    """Each node's learnt embedding, static inputs, scale and leaders. A new node needs a row in each."""

    statics: Tensor  # [node, channel]
    centre: Tensor  # [variable, 1, node]
    scale: Tensor
    lowest: Tensor  # the same, standardised: the training readings' extremes, or else infinite
    highest: Tensor

    def __init__(self, arrays: NodeArrays, members: int, has_exchange: bool) -> None:
        super().__init__()
        centre, scale, lowest, highest = (
            torch.from_numpy(part).T[:, None].contiguous() for part in (arrays.centre, arrays.scale, *arrays.extremes)
        )
        buffers = {
            "statics": torch.from_numpy(arrays.statics),
            "centre": centre,
            "scale": scale,
            "lowest": ((lowest - centre) / scale).nan_to_num(-torch.inf),
            "highest": ((highest - centre) / scale).nan_to_num(torch.inf),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        self.embedding = nn.Parameter(0.1 * torch.randn(members, len(arrays.scale), NODE_CHANNELS))
        has_exchange = has_exchange and bool(arrays.leaders.nodes.size)
        self.exchange = LeaderExchange(arrays.leaders, members) if has_exchange else None

    def standardised(self, values: Tensor, is_change: bool = False) -> Tensor:
        """[batch, ..., node, variable] → [..., variable, batch, node], in which a creek is as large as a river."""
        moved = values.permute(*range(1, values.dim() - 2), -1, 0, -2)
        own = torch.empty_like(moved, memory_format=torch.contiguous_format).copy_(moved)
        if not is_change:
            own -= self.centre[: values.shape[-1]]
        return own.div_(self.scale[: values.shape[-1]])
