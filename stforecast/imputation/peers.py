"""Each series' peers: the others that it is regressed on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array
from torch import Tensor

PEERS = 32
_NODES_AT_ONCE, _CANDIDATES = 256, 400
_CHANGE_STEPS, _LAGS = 3, (0, -2, 2, -4, 4, -8, 8)
_OF_OTHER_VARIABLES = 0.7  # what the likeness of another variable at another node counts for


class Peers(NamedTuple):
    series: Tensor  # [series, peer], the likest first. A series is channel × nodes + node
    likeness: Tensor  # from 0 to 1


def choose_peers(values: Tensor, known: Tensor, recorded: Tensor, channels: int, links: csr_array) -> Peers:
    """The peers of the first `channels` of `values` [channel, node, time], among nearby nodes.

    They are ranked by the correlations of their values and of their changes, which may come some steps apart. One
    counts for less if, in the record itself, it has no readings when it is needed.
    """
    count, nodes = values.shape[:2]
    width = min(PEERS, count * nodes)
    series, likeness = torch.zeros(channels, nodes, width, dtype=torch.long), torch.zeros(channels, nodes, width)
    for own, near in neighbourhoods(links):
        near_values, near_known, near_recorded = (part[:, near].flatten(0, 1) for part in (values, known, recorded))
        ids, theirs = (torch.arange(count)[:, None] * nodes + near).flatten(), _views(near_values, near_known)
        for channel in range(channels):
            levels, changes = _views(values[channel, own], known[channel, own])
            shifted = ((changes[0].roll(lag, 1), changes[1].roll(lag, 1)) for lag in _LAGS)
            moves = torch.stack([_correlations(part, theirs[1]) for part in shifted]).amax(dim=0)
            scores = (_correlations(levels, theirs[0]) + moves) / 2
            is_same_node, is_same_channel = own[:, None] == ids % nodes, ids // nodes == channel
            scores *= torch.where(is_same_node, ~is_same_channel, torch.where(is_same_channel, 1, _OF_OTHER_VARIABLES))
            scores *= is_same_node | bool(links.nnz)
            for when in (recorded[channel, own].float(), (~recorded[channel, own]).float()):
                at_hand = (when @ near_recorded.float().T + 1) * (scores > 0)
                scores *= (at_hand / at_hand.amax(dim=1, keepdim=True).clamp(min=1)) ** 0.25
            best = scores.topk(min(width, len(ids)))
            series[channel, own, : len(ids)], likeness[channel, own, : len(ids)] = ids[best.indices], best.values
    return Peers(series.flatten(0, 1), likeness.flatten(0, 1))


def neighbourhoods(links: csr_array) -> Iterator[tuple[Tensor, Tensor]]:
    """Groups of nodes that lie together, each with the nodes within some hops of it. A small network is one group."""
    if (nodes := links.shape[0]) <= _CANDIDATES:
        yield torch.arange(nodes), torch.arange(nodes)
        return
    for own in np.array_split(csgraph.reverse_cuthill_mckee(links, True), nodes // _NODES_AT_ONCE + 1):
        near, count = np.union1d(own, links[own].indices), 0
        while count < (count := len(near)) < len(own) + _CANDIDATES:
            near = np.union1d(near, links[near].indices)
        yield torch.from_numpy(own.astype(np.int64)), torch.from_numpy(near.astype(np.int64))


def _views(values: Tensor, known: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The values and their changes, each with zeros where it is unknown and with its mask."""
    changes = (values - values.roll(_CHANGE_STEPS, 1), known & known.roll(_CHANGE_STEPS, 1))
    return [(part * mask, mask.float()) for part, mask in ((values, known), changes)]


def _correlations(own: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> Tensor:
    """Their sizes over the steps that both have, shrunk where those are few."""
    (x, has_x), (y, has_y) = own, theirs
    shared = has_x @ has_y.T
    sizes = ((x.square() @ has_y.T) * (has_x @ y.square().T)).sqrt()
    return (x @ y.T).abs() / (sizes + 1e-6) * shared / (shared + 10)
