"""The NodeState: all that is fitted to single nodes without gradients."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from stforecast.data.frozen import FrozenRule
from stforecast.data.moments import Moments
from stforecast.data.panel import Flag, Panel
from stforecast.features.calendar import Calendar
from stforecast.features.scaling import Scaler
from stforecast.features.statics import StaticEncoder
from stforecast.features.usual import UsualValues
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders

_SMALLEST_SCALE = 0.05


@dataclass(frozen=True)
class NodeState:
    """Each node's statistics and links, with the sums and the encoders that take in more readings or more nodes.

    What a network learns of single nodes is in `models.nodes.NodeParameters`.
    """

    moments: Moments
    scale: np.ndarray  # [node, variable]: how large the node's readings are, beside those of all nodes
    frozen: FrozenRule
    usual: UsualValues
    encoders: tuple[StaticEncoder, ...]
    statics: np.ndarray  # [node, channel]
    graph: Graph
    leaders: Leaders

    @classmethod
    def fit(
        cls,
        panel: Panel,
        targets: int,
        frozen: FrozenRule,
        scaler: Scaler,
        calendar: Calendar,
        encoders: tuple[StaticEncoder, ...],
    ) -> Self:
        """The state of the panel's nodes, as yet without links. The first variables are the `targets`."""
        moments, nodes = panel.moments(Flag.FROZEN), len(panel.nodes)
        usual = UsualValues.fit(scaler.unfolded_targets(panel, targets), panel.local_times(), calendar)
        facts = pd.DataFrame(index=range(nodes)) if panel.facts is None else panel.facts
        statics = np.hstack([np.empty((nodes, 0)), *(encoder.encode(facts) for encoder in encoders)], dtype=np.float32)
        links = Graph.without_edges(panel.nodes), Leaders.none(nodes)
        return cls(moments, _scale(moments, scaler), frozen, usual, encoders, statics, *links)

    def merged(self, later: Self, scaler: Scaler) -> Self:
        """This state with that of `later` readings of the same nodes."""
        moments = self.moments.merged(later.moments)
        return replace(self, moments=moments, scale=_scale(moments, scaler), usual=self.usual.merged(later.usual))

    def extended(self, new: Self, graph: Graph, scaler: Scaler) -> Self:
        """This state with `new` nodes after its own, which stay as they are. The `graph` is of them all."""
        moments = Moments(*map(np.concatenate, zip(self.moments, new.moments, strict=True)))
        return replace(
            self,
            moments=moments,
            scale=np.concatenate([self.scale, _scale(new.moments, scaler, among=self.moments)]),
            frozen=FrozenRule(*map(np.concatenate, zip(self.frozen, new.frozen, strict=True))),
            usual=self.usual.extended(new.usual),
            statics=np.concatenate([self.statics, new.statics]),
            graph=graph,
            leaders=self.leaders.extended(len(new.scale)),
        )


def _scale(moments: Moments, scaler: Scaler, among: Moments | None = None) -> np.ndarray:
    """A node's root mean square over the network's, for what starts at zero. It is near 1 for speeds."""
    own, network = (part.variance + np.square(part.mean) for part in (moments, (among or moments).pooled()))
    has_scale = (scaler.floor == 0) & (moments.counts > 0) & (network > 0)
    return np.sqrt(np.divide(own, network, np.ones_like(own), where=has_scale)).clip(min=_SMALLEST_SCALE).astype("f4")
