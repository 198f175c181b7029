"""All that is fitted to the training period, apart from the network's weights and the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stforecast.config.settings import DataSettings
from stforecast.data.frozen import FrozenRule
from stforecast.data.panel import Panel
from stforecast.errors import InputError, listing
from stforecast.features.calendar import Calendar
from stforecast.features.scaling import Scaler
from stforecast.features.usual import Profile, choose_calendar

_SMALLEST_UNIT = 0.05
_STEPS_FOR_UNITS = 2000


@dataclass(frozen=True)
class Statistics:
    frozen: FrozenRule
    scaler: Scaler
    calendar: Calendar
    profile: Profile
    statics: np.ndarray  # [node, channel]
    units: np.ndarray  # [node, variable]

    @classmethod
    def fit(
        cls,
        training: Panel,
        targets: int,
        angles: Sequence[str],
        settings: DataSettings,
        statics: Sequence[np.ndarray] = (),
    ) -> Self:
        """`training` is the training period and nothing else; its first variables are the targets."""
        values, step = training.values, training.clock.step
        frozen = FrozenRule.fit(values, step) if settings.mask_frozen else FrozenRule.disabled(*values.shape[1:])
        frozen.spare([name in training.future for name in training.variables])
        values = np.where(frozen.mask(values, whole=True), np.nan, values)
        if empty := [name for index, name in enumerate(training.variables) if np.isnan(values[:, :, index]).all()]:
            raise InputError(
                f"{training.source}: {listing(empty)} has no reading in the training period, which ends at "
                f"{training.clock.label(len(training) - 1)}. Remove the column, or start the data later."
            )
        scaler = Scaler.fit(values, training.variables, training.units, angles)
        units = _units(values, scaler)
        scaled = scaler.unfold(scaler.scale(values[:, :, :targets], in_place=True))
        times = training.clock.local_times(np.arange(len(training)))
        calendar = choose_calendar(scaled, times, step, settings.holidays) if settings.dated else Calendar()
        encoded = np.hstack([np.empty((len(training.nodes), 0), np.float32), *statics])
        return cls(frozen, scaler, calendar, Profile.fit(scaled, times, calendar), encoded, units)

    def truth(self, panel: Panel, period: range, targets: int) -> np.ndarray:
        """A period's targets [time, node, target] without their frozen stretches. Nothing later is looked at."""
        values = panel.values[: period.stop, :, :targets]
        return np.where(self.frozen.mask(values, whole=True)[period.start :], np.nan, values[period.start :])


def _units(values: np.ndarray, scaler: Scaler) -> np.ndarray:
    """A node's root mean square over that of all nodes, for amounts such as counts. It is near 1 for speeds."""
    sample = values[np.random.default_rng(0).permutation(len(values))[:_STEPS_FOR_UNITS]]
    squares, counts = np.nansum(np.square(sample, dtype=float), axis=0), (~np.isnan(sample)).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        units = np.nan_to_num(np.sqrt(squares / counts / (squares.sum(axis=0) / counts.sum(axis=0))), nan=1)
    return np.where(scaler.floor == 0, units.clip(min=_SMALLEST_UNIT), 1).astype(np.float32)
