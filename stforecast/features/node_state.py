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
    no encoders, and stand-ins for its extremes.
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

    @property
    def is_unread(self) -> np.ndarray:
        """Whether the state has had no reading of a [node, variable]."""
        return np.isnan(self.moments.lowest)

    def moments_with(self, panel: Panel, learnt: int, is_whole: bool) -> Moments:
        """The moments with those of a flagged panel, whose first `learnt` steps they have had already.

        Stand-ins from format 1 give way only if the panel `is_whole`: a week's extremes are not those of the record.
        """
        before, fresh = (
            panel.period(steps).moments(Flag.FROZEN) for steps in (range(learnt), range(learnt, len(panel)))
        )
        own, both = self.moments, before.merged(fresh)
        is_refitted = self.is_unread | ((own.counts == 0) & (before.counts > 0) & is_whole)
        has_stand_ins = (own.counts == 0) & ~self.is_unread
        merged = Moments(*(np.where(has_stand_ins, *parts) for parts in zip(own, own.merged(fresh), strict=True)))
        merged = merged._replace(lowest=np.fmin(own.lowest, both.lowest), highest=np.fmax(own.highest, both.highest))
        return Moments(*(np.where(is_refitted, *parts) for parts in zip(both, merged, strict=True)))

    def merged(self, panel: Panel, learnt: int, is_whole: bool, scaler: Scaler, rescales: bool) -> Self:
        """This state with `moments_with` the panel, and if it `rescales` with their centre and scale.

        Otherwise only a series that had no reading gets those. The network of format 1 had a centre of another kind.
        """
        moments = self.moments_with(panel, learnt, is_whole)
        centre, scale = (
            np.where((self.is_unread | rescales) & (moments.counts > 0), new, old)
            for new, old in zip(_standardised(moments, scaler), (self.centre, self.scale), strict=True)
        )
        return replace(self, moments=moments, centre=centre, scale=scale)


def _standardised(moments: Moments, scaler: Scaler) -> tuple[np.ndarray, np.ndarray]:
    """Each node's scaled mean and standard deviation. An angle, and a node that lacks them, keeps the network's."""
    has_mean = (moments.counts > 0) & ~scaler.is_angle
    has_spread = has_mean & (moments.highest > moments.lowest)
    centre = np.where(has_mean, (moments.mean - scaler.mean) / scaler.spread, 0)
    within = np.sqrt(moments.squares.sum(axis=0) / moments.counts.sum(axis=0).clip(min=1))
    typical = np.where(has_spread.any(axis=0), within, scaler.spread)
    scale = np.where(has_spread, np.sqrt(moments.variance), typical) / scaler.spread
    return centre.astype(np.float32), scale.astype(np.float32)
