"""Windows gathered by index from one copy of the series, so memory does not grow with their length."""

import logging

import numpy as np
import torch

from stforecast.data.panel import Panel
from stforecast.data.splits import any_between
from stforecast.errors import listing
from stforecast.features.schema import Schema
from stforecast.features.statistics import Statistics
from stforecast.models.batch import Inputs

log = logging.getLogger(__name__)


class Windows:
    """A network's inputs at any origin of a panel that is aligned with the schema."""

    def __init__(self, panel: Panel, schema: Schema, statistics: Statistics) -> None:
        self.panel, self.schema, self.statistics = panel, schema, statistics
        self.first_step = schema.first_step(panel)  # on the model's clock
        self.has_readings = panel.has_readings()
        self.last_step = len(panel) - 1 - int(self.has_readings[::-1].argmax())  # with a reading
        self._known_frozen = statistics.frozen.mask(panel.values, whole=False)
        times = schema.local_times(panel.clock, np.arange(len(panel) + schema.horizon))
        self.cells = statistics.calendar.cells(times)
        self.season_terms = statistics.calendar.season_terms(times)
        self.calendar = statistics.calendar.features(times)
        # The latest reading before every `history`-th step. Each window holds such a step, so no search goes further.
        self.carried = np.full(
            (len(panel) // schema.history + 1, len(schema.nodes), len(schema.targets)), np.nan, np.float32
        )
        self.carried[1:] = self.readings(slice(schema.history - 1, None, schema.history))[..., : len(schema.targets)]
        for block in np.flatnonzero(np.isnan(self.carried[1:]).any(axis=(1, 2))) + 1:
            stretch = self.readings(slice((block - 1) * schema.history, block * schema.history))
            self.carried[block] = _latest(stretch[None], self.carried[None, block - 1])[0]

    def steps(self, origins: np.ndarray) -> np.ndarray:
        """[origin, history + horizon]."""
        return origins[:, None] + np.arange(1 - self.schema.history, self.schema.horizon + 1)

    def with_input(self, origins: np.ndarray) -> np.ndarray:
        """Those whose history has a reading."""
        return origins[any_between(self.has_readings, origins + 1 - self.schema.history, origins)]

    def report_silence(self, origins: np.ndarray) -> None:
        """Name the variables and the nodes that have no reading in the histories of these rising origins."""
        schema, source = self.schema, self.panel.source
        unheard = np.isnan(np.fmax.reduce(self.readings(slice(origins[0] + 1 - schema.history, origins[-1] + 1))))
        is_dead = unheard.all(axis=0)
        if is_dead.any():
            names = listing(np.array(schema.variables)[is_dead])
            log.warning("%s: no node has a reading of %s to go by, so forecasts are less accurate.", source, names)
        if (is_silent := (unheard & ~is_dead)[:, : len(schema.targets)].any(axis=1)).any():
            names = listing(np.array(schema.nodes)[is_silent])
            log.warning("%s: absent or frozen, so forecast from neighbours and usual values: %s.", source, names)

    def reach_into(self, origins: np.ndarray, steps: int) -> np.ndarray:
        """Whether each origin forecasts any of the model's first `steps`, such as those that it has learnt."""
        on_clock = origins + self.first_step
        return (on_clock + self.schema.horizon >= 0) & (on_clock + 1 < steps)

    def readings(self, steps: np.ndarray | slice) -> np.ndarray:
        """[..., node, variable] in the data's units, less what was already known to be frozen."""
        return np.where(self._known_frozen[steps], np.nan, self.panel.values[steps])

    def usual(self, steps: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Scaled [..., statistic, node, target]. `rows` stand in for those of the profile's table."""
        profile = self.statistics.profile
        rows = profile.table[self.cells[steps]] if rows is None else rows
        return self.statistics.scaler.fold(
            profile.with_seasons(rows, self.season_terms[steps]), len(self.schema.targets)
        )

    def future(self, steps: np.ndarray) -> np.ndarray:
        """The scaled inputs that are known ahead, [..., node, future input]. NaN beyond the data's end."""
        first, scaler = len(self.schema.targets + self.schema.past_inputs), self.statistics.scaler
        known = self.panel.values[steps.clip(max=len(self.panel) - 1), :, first:]
        known[steps >= len(self.panel)] = np.nan
        return (known - scaler.mean[first:]) / scaler.spread[first:]

    def last(self, origins: np.ndarray, readings: np.ndarray | None = None) -> np.ndarray:
        """The targets' latest readings, however old. Pass the windows' `readings` if they are at hand."""
        history = self.schema.history
        readings = self.readings(self.steps(origins)[:, :history]) if readings is None else readings
        return _latest(readings, self.carried[(origins + 1) // history])

    def inputs(self, origins: np.ndarray, rows: np.ndarray | None = None) -> Inputs:
        steps, history, scale = self.steps(origins), self.schema.history, self.statistics.scaler.scale
        readings = self.readings(steps[:, :history])
        parts = (
            scale(readings),
            self.usual(steps, rows),
            self.calendar[steps],
            scale(self.last(origins, readings)),
            self.future(steps[:, history:]),
        )
        return Inputs(*map(torch.from_numpy, parts))


def _latest(readings: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The targets' last reading in [window, step, node, variable], or else the `earlier` [window, node, target]."""
    latest = readings[:, -1, :, : earlier.shape[-1]].copy()
    window, node, target = np.nonzero(np.isnan(latest))
    backwards = np.column_stack([readings[window, ::-1, node, target], earlier[window, node, target]])
    latest[window, node, target] = backwards[np.arange(len(backwards)), np.isnan(backwards).argmin(axis=1)]
    return latest
