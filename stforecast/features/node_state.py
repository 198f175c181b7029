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


@dataclass(frozen=True)
class NodeState:
    """Each node's statistics and links, with the sums and the encoders that take in more readings or more nodes.

    What a network learns of single nodes is in `models.nodes.NodeParameters`. A state from format 1 has no sums and
    no encoders, and has to be fitted afresh before it takes in more.
    """

    moments: Moments
    centre: np.ndarray  # [node, variable], scaled: a network sees the node's readings less this,
    scale: np.ndarray  # and divided by this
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
        usual = UsualValues.fit(scaler.encoded_targets(panel, targets), panel.local_times(), calendar)
        facts = pd.DataFrame(index=range(nodes)) if panel.facts is None else panel.facts
        statics = np.hstack([np.empty((nodes, 0)), *(encoder.encode(facts) for encoder in encoders)], dtype=np.float32)
        links = Graph.without_edges(panel.nodes), Leaders.none(nodes)
        return cls(moments, *_standardised(moments, scaler), frozen, usual, encoders, statics, *links)

    def merged(self, later: Self, scaler: Scaler) -> Self:
        """This state with that of `later` readings of the same nodes."""
        moments = self.moments.merged(later.moments)
        centre, scale = _standardised(moments, scaler)
        return replace(self, moments=moments, centre=centre, scale=scale, usual=self.usual.merged(later.usual))

    def extended(self, new: Self, graph: Graph, scaler: Scaler) -> Self:
        """This state with `new` nodes after its own, which stay as they are. The `graph` is of them all."""
        moments = Moments(*map(np.concatenate, zip(self.moments, new.moments, strict=True)))
        centre, scale = (part[len(self.scale) :] for part in _standardised(moments, scaler))
        return replace(
            self,
            moments=moments,
            centre=np.concatenate([self.centre, centre]),
            scale=np.concatenate([self.scale, scale]),
            frozen=FrozenRule(*map(np.concatenate, zip(self.frozen, new.frozen, strict=True))),
            usual=self.usual.extended(new.usual),
            statics=np.concatenate([self.statics, new.statics]),
            graph=graph,
            leaders=self.leaders.extended(len(new.scale)),
        )


def _standardised(moments: Moments, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """Each node's scaled mean and standard deviation. An angle, and a node that lacks them, keeps the network's."""
    has_mean = (moments.counts > 0) & ~scaler.is_angle
    has_spread = has_mean & (moments.highest > moments.lowest)
    centre = np.where(has_mean, (moments.mean - scaler.mean) / scaler.spread, 0)
    within = np.sqrt(moments.squares.sum(axis=0) / moments.counts.sum(axis=0).clip(min=1))
    typical = np.where(has_spread.any(axis=0), within, scaler.spread)
    scale = np.where(has_spread, np.sqrt(moments.variance), typical) / scaler.spread
    return centre.astype(np.float32), scale.astype(np.float32)
