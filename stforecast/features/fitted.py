"""The Features: all that is fitted to the training period, but for the network's weights."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.frozen import FrozenRule
from stforecast.data.panel import Flag, Panel
from stforecast.data.variables import Variable
from stforecast.errors import InputError, listing
from stforecast.features.calendar import Calendar
from stforecast.features.node_state import NodeState
from stforecast.features.scaling import Scaler
from stforecast.features.statics import fit_encoders
from stforecast.features.usual import choose_calendar

log = logging.getLogger(__name__)

NEAR_THE_FLOOR = 3  # standard deviations
FAR_OUTSIDE = 0.25  # of a node's training range


@dataclass(frozen=True)
class Features:
    """The scaler and the calendar, which all nodes share, and the nodes' own state."""

    scaler: Scaler
    calendar: Calendar
    nodes: NodeState

    @classmethod
    def fit(cls, training: Panel, targets: int, frozen: FrozenRule, settings: DataSettings) -> Self:
        """`training` is the training period alone, flagged by the `frozen` rule. Its first variables are targets."""
        scaler, calendar = fit_shared(training, targets, settings)
        if calendar.days_off:
            days = listing(calendar.days_off, 20)
            log.info("Holidays that recur in the readings: %s (data.holidays overrides this).", days)
        encoders = fit_encoders(pd.DataFrame() if training.facts is None else training.facts, settings.static)
        if encoders:
            log.info("Static inputs: %s (data.static overrides this).", listing(own.column for own in encoders))
        return cls(scaler, calendar, NodeState.fit(training, targets, frozen, scaler, calendar, encoders))

    def node_spreads(self) -> np.ndarray:
        """Each node's standard deviation [node, variable], or the network's at its scale where it has shown none."""
        own = np.sqrt(self.nodes.moments.variance, dtype=np.float32)
        return np.where(own > 0, own, self.scaler.spread * self.nodes.scale)

    def is_amount(self) -> np.ndarray:
        """Whether each variable is near its floor at most nodes, as counts are and speeds are not."""
        far_below = self.nodes.centre - NEAR_THE_FLOOR * self.nodes.scale
        return np.asarray((far_below < self.scaler.scale(self.scaler.floor)).mean(axis=0) > 0.5)

    def with_node_state(self, **parts: Any) -> Self:
        """These features, with parts of the nodes' state replaced."""
        return replace(self, nodes=replace(self.nodes, **parts))


def fit_shared(training: Panel, targets: int, settings: DataSettings) -> tuple[Scaler, Calendar]:
    """The scaler and the calendar that suit a training period."""
    moments = training.moments(Flag.FROZEN)
    if len(empty := np.array(training.variables)[~moments.counts.any(axis=0)]):
        raise InputError(
            f"{training.source}: {listing(empty)} has no reading in the training period, which ends at "
            f"{training.clock.label(len(training) - 1)}. Remove the column, or start the data later."
        )
    scaler = Scaler.fit(moments, [training.descriptions.get(name, Variable()) for name in training.variables])
    if not settings.dated:
        return scaler, Calendar()
    values = scaler.encoded_targets(training, targets)
    calendar = choose_calendar(values, times := training.local_times(), training.clock.step, settings.holidays)
    idle = np.setdiff1d(times.day_of_week, times.day_of_week[training.has_readings()])
    return scaler, calendar.model_copy(update={"idle_weekdays": tuple(idle.tolist())})
