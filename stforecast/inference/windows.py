"""Windows gathered by index from one copy of the series, so memory does not grow with their length."""

import numpy as np
import torch

from stforecast.data.panel import Panel
from stforecast.data.splits import Splits, any_between, origins_within
from stforecast.inference.schema import Schema
from stforecast.inference.statistics import Statistics
from stforecast.models.batch import Batch, Inputs


class Windows:
    """A network's inputs at any origin of a panel that is aligned with the schema."""

    def __init__(self, panel: Panel, schema: Schema, statistics: Statistics) -> None:
        self.panel, self.schema, self.statistics = panel, schema, statistics
        self._known_frozen = statistics.frozen.mask(panel.values, whole=False)
        times = panel.clock.times(np.arange(len(panel) + schema.horizon))
        if schema.zone:
            times = times.tz_convert(schema.zone)
        self._cells = statistics.calendar.cells(times)
        self._calendar = statistics.calendar.features(times)

    def steps(self, origins: np.ndarray) -> np.ndarray:
        """[origin, history + horizon]."""
        return origins[:, None] + np.arange(1 - self.schema.history, self.schema.horizon + 1)

    def readings(self, steps: np.ndarray | slice) -> np.ndarray:
        """[..., node, variable] in the data's units, less what was already known to be frozen."""
        return np.where(self._known_frozen[steps], np.nan, self.panel.values[steps])

    def usual(self, steps: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        return self.statistics.profile.usual(self._cells[steps], own)

    def inputs(self, origins: np.ndarray, own: np.ndarray | None = None) -> Inputs:
        steps = self.steps(origins)
        readings = self.statistics.scaler.scale(self.readings(steps[:, : self.schema.history]))
        return Inputs(*map(torch.from_numpy, (readings, self.usual(steps, own), self._calendar[steps])))


class Examples:
    """Windows with their targets. Each split's targets are masked from that split and its past alone."""

    def __init__(self, windows: Windows, splits: Splits) -> None:
        self.windows, self.splits = windows, splits
        panel, targets = windows.panel, len(windows.schema.targets)
        self._scored = np.concatenate(
            [~np.isnan(windows.statistics.truth(panel, period, targets)) for period in splits]
        )
        self._has_targets = np.asarray(self._scored.any(axis=(1, 2)))
        self._has_readings = panel.has_readings()

    def origins(self, period: range) -> np.ndarray:
        """The period's origins that have something to forecast from and something to score."""
        history, horizon = self.windows.schema.history, self.windows.schema.horizon
        origins = origins_within(period, history, horizon)
        has_input = any_between(self._has_readings, origins - history + 1, origins)
        return origins[has_input & any_between(self._has_targets, origins + 1, origins + horizon)]

    def truth(self, steps: np.ndarray | slice) -> np.ndarray:
        """[..., node, target] in the data's units."""
        return np.where(self._scored[steps], self.windows.panel.values[steps, :, : self._scored.shape[2]], np.nan)

    def batch(self, origins: np.ndarray) -> Batch:
        """The origins must all be of one split."""
        scaled = self.windows.statistics.scaler.scale(self.truth(self.windows.steps(origins)))
        is_training = origins[0] + 1 in self.splits.train
        inputs = self.windows.inputs(origins, own=scaled if is_training else None)
        return Batch(inputs, torch.from_numpy(scaled[:, self.windows.schema.history :]))
