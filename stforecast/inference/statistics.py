"""All that is fitted to the training period, apart from the network's weights and the graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stforecast.config.settings import DataSettings
from stforecast.data.frozen import FrozenRule
from stforecast.data.panel import Panel
from stforecast.errors import InputError, listing
from stforecast.inference.calendar import Calendar
from stforecast.inference.profile import Profile, choose_calendar
from stforecast.inference.scaling import Scaler


@dataclass(frozen=True)
class Statistics:
    frozen: FrozenRule
    scaler: Scaler
    calendar: Calendar
    profile: Profile

    @classmethod
    def fit(cls, training: Panel, targets: int, settings: DataSettings) -> Self:
        """`training` is the training period and nothing else; its first variables are the targets."""
        values, step = training.values, training.clock.step
        frozen = FrozenRule.fit(values, step) if settings.mask_frozen else FrozenRule.disabled(*values.shape[1:])
        values = np.where(frozen.mask(values, whole=True), np.nan, values)
        if empty := [name for index, name in enumerate(training.variables) if np.isnan(values[:, :, index]).all()]:
            raise InputError(
                f"{training.source}: {listing(empty)} has no reading in the training period, which ends at "
                f"{training.clock.time(len(training) - 1)}. Remove the column, or start the data later."
            )
        scaler = Scaler.fit(values, training.variables)
        scaled = scaler.scale(values[:, :, :targets])
        times = training.clock.times(np.arange(len(training)))
        calendar = choose_calendar(scaled, times, step) if settings.dated else Calendar()
        return cls(frozen, scaler, calendar, Profile.fit(scaled, times, calendar))

    def truth(self, panel: Panel, period: range, targets: int) -> np.ndarray:
        """A period's targets [time, node, target] without their frozen stretches. Nothing later is looked at."""
        values = panel.values[: period.stop, :, :targets]
        return np.where(self.frozen.mask(values, whole=True)[period.start :], np.nan, values[period.start :])
