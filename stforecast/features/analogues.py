"""The earlier days that an analogue forecast draws on: their steps, readings and place in the calendar."""

import numpy as np
import pandas as pd
import torch

from stforecast.data.clock import DAY
from stforecast.features.fitted import FAR_OUTSIDE
from stforecast.features.windows import Windows
from stforecast.models.analogues import Days

_DAYS, _DAYS_OF_DAILY_DATA = 28, 56
_DAILY_SPANS, _DAILY_STEPS_COMPARED = (1, 4, 20), 21
_MOST_STEPS_COMPARED = 22


def reach_of(step: pd.Timedelta) -> pd.Timedelta:
    """How long before an origin its analogue forecast reads."""
    return (_DAYS + 1) * DAY if step < DAY else (_DAYS_OF_DAILY_DATA + _DAILY_STEPS_COMPARED) * DAY


class EarlierDays:
    """Lays out today and the same time on the latest days, for any origins of the windows."""

    def __init__(self, windows: Windows) -> None:
        features, targets, slots = windows.features, len(windows.schema.targets), windows.features.calendar.slots
        self._windows = windows
        self._ago = np.arange((_DAYS if slots > 1 else _DAYS_OF_DAILY_DATA) + 1)
        span = slots if slots > 1 else _DAILY_STEPS_COMPARED
        self._back = np.unique(np.geomspace(1, span, _MOST_STEPS_COMPARED).round().astype(int)) - 1
        spans = np.array([max(span / 24, 1), span / 6, span] if slots > 1 else _DAILY_SPANS)
        kernels = np.exp(-self._back / spans[:, None]) * np.gradient(self._back)
        self._kernels = torch.from_numpy(kernels / kernels.sum(axis=1, keepdims=True)).float()
        self._is_amount = features.is_amount()[:targets]
        # A scaled target is `centres + scales × value`, for the values that the analogue forecast works with.
        floors = features.scaler.scale(features.scaler.floor)[:targets]
        self.centres = np.where(self._is_amount, floors, features.nodes.centre[:, :targets])
        self.scales = features.nodes.scale[:, :targets]
        self._sizes = self.scales / self.scales.mean(axis=0) * bool(len(features.nodes.graph.weights))

    @property
    def steps_before(self) -> int:
        return len(self._back)

    def steps(self, origins: np.ndarray, leads: np.ndarray | None = None) -> np.ndarray:
        """The steps [origin, today and each day, step before and then lead], by the wall clock. Some may be < 0."""
        leads = np.arange(1, self._windows.schema.horizon + 1) if leads is None else leads
        slots = self._windows.features.calendar.slots
        lags = self._ago * slots
        earlier = origins[:, None] - lags
        within = earlier.clip(min=0)
        wall = self._windows.days[within] * slots + self._windows.slots[within] % slots
        slips = wall[:, :1] - wall - lags  # where the clocks have changed
        return np.asarray((earlier + slips * (earlier >= 0))[..., None] + np.r_[-self._back, leads])

    def values(self, steps: np.ndarray) -> np.ndarray:
        """The targets [..., node, target] at these steps, as the analogue forecast takes them.

        A flood or a spike is no model for an ordinary day, and is left out.
        """
        features, targets = self._windows.features, len(self._is_amount)
        readings = self._windows.readings(steps)[..., :targets]
        lowest, highest = features.nodes.moments.lowest[:, :targets], features.nodes.moments.highest[:, :targets]
        is_extreme = abs(readings - (lowest + highest) / 2) > (0.5 + FAR_OUTSIDE) * (highest - lowest)
        values = (features.scaler.scale(readings) - self.centres) / self.scales
        return np.where(is_extreme, np.nan, values).astype(np.float32, copy=False)

    def known(self, origins: np.ndarray) -> Days:
        """The days, with the readings that are known at each origin."""
        steps = self.steps(origins)
        is_known = (steps >= 0) & (steps <= origins[:, None, None])
        distinct, rows = np.unique(np.where(is_known, steps, origins[0]), return_inverse=True)
        values = np.moveaxis(self.values(distinct), -1, 0).take(rows, axis=1)
        values[:, ~is_known] = np.nan
        return self.laid_out(steps, values, slice(None))

    def laid_out(self, steps: np.ndarray, values: np.ndarray, nodes: np.ndarray | slice) -> Days:
        """The Days of these `values` [target, *steps.shape, node]."""
        first, days, within = self.steps_before, self._windows.days, steps.clip(min=0)
        is_off = self._windows.features.calendar.are_days_off(self._windows.slots[within])
        leads = steps[:1, :1, first:] - steps[0, 0, 0]
        is_alike = is_off[:, 1:] == is_off[:, :1]
        is_today, ago = days[within[:, :1, first:]] == days[within[:, :1, :1]], self._ago[1:, None]
        facts = [2 * is_alike[..., :1] - 1, 2 * is_alike[..., first:] - 1, is_today, is_today & is_alike[..., first:]]
        facts += [is_off[:, :1, first:], 2 * (ago % 7 == 0), np.log(ago) - 2]
        facts.append(np.log(leads / self._windows.schema.horizon) + 1)
        today, before = torch.from_numpy(values[:, :, :, :first]).tensor_split([1], 2)
        return Days(
            today,
            before,
            torch.from_numpy(values[:, :, 1:, first:]),
            torch.from_numpy(np.stack(np.broadcast_arrays(*facts), axis=-1, dtype=np.float32)),
            self._kernels,
            torch.from_numpy(self._sizes[nodes].T[:, None, None, None].astype(np.float32)),
            torch.from_numpy(self._is_amount).view(-1, 1, 1, 1, 1),
        )
