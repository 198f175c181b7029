"""Windows: a network's inputs at an origin, gathered by index so that memory does not grow with their length."""

import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from stforecast.data.padded import PaddedPanel
from stforecast.data.panel import Flag, Panel, time_blocks
from stforecast.data.splits import any_between
from stforecast.data.store.panel import StoredPanel
from stforecast.errors import listing
from stforecast.features.decoding import Decoder
from stforecast.features.fitted import Features
from stforecast.features.recent import lags_of, median_of
from stforecast.features.schema import Schema
from stforecast.models.batch import Batch, Inputs


class Series(NamedTuple):
    """Scaled tensors with a row for each step, from which every batch is assembled. `Batch` has their shapes."""

    readings: Tensor
    usual: Tensor
    calendar: Tensor
    future: Tensor
    recent: Tensor
    other_kind: Tensor
    days: Tensor
    targets: Tensor

    def batch(self, rows: Tensor, history: int, last: Tensor) -> Batch:
        """The windows whose steps are these `rows` [batch, history + horizon]."""
        past, ahead, whole = (part.flatten() for part in (*rows.tensor_split([history], dim=1), rows))
        readings, usual, calendar, *others, targets = (
            part.index_select(0, index).view(len(rows), len(index) // len(rows), *part.shape[1:])
            for part, index in zip(self, (past, whole, whole, ahead, ahead, whole, whole, ahead), strict=True)
        )
        return Batch(Inputs(readings, usual, calendar, last, *others), targets)


class StepUsual(NamedTuple):
    """The usual values of some steps, before the seasons. They need not all be from one fit."""

    rows: np.ndarray  # [step, statistic, node, target]
    means: np.ndarray  # [fit, slot, node, target]
    fits: np.ndarray  # [step]


class Windows:
    """The window at any origin of a panel that is aligned with the schema. Steps count from the panel's start."""

    def __init__(self, panel: Panel, schema: Schema, features: Features) -> None:
        self.panel = features.nodes.frozen.flagged(panel) if panel.flags is None else panel
        self.schema, self.features = schema, features
        self.decoder = Decoder(panel, schema)
        self.first_step = schema.first_step(panel)  # on the model's clock
        self.has_readings = panel.has_readings()
        self.last_step = len(panel) - 1 - int(self.has_readings[::-1].argmax())  # with a reading
        times = schema.local_times(panel.clock, np.arange(len(panel) + schema.horizon))
        self.slots = features.calendar.slots_of(times)
        self.season_terms = features.calendar.season_terms(times)
        self.calendar = features.calendar.features(times)
        self.days = times.tz_localize(None).to_numpy("datetime64[D]").astype(np.int64)
        self.lags = lags_of(schema, features.calendar)
        is_lazy = isinstance(panel, StoredPanel | PaddedPanel)
        self._last_before_block = None if is_lazy else self._last_before_blocks()

    def with_node_state(self, **parts: object) -> Self:
        """The same windows, with other links or usual values in the nodes' state."""
        windows = copy.copy(self)
        windows.features = self.features.with_node_state(**parts)
        return windows

    def steps(self, origins: np.ndarray) -> np.ndarray:
        """The windows' steps, [origin, history + horizon]."""
        return origins[:, None] + np.arange(1 - self.schema.history, self.schema.horizon + 1)

    def with_input(self, origins: np.ndarray) -> np.ndarray:
        """The origins whose history has a reading."""
        return origins[any_between(self.has_readings, origins + 1 - self.schema.history, origins)]

    def forecasts_any_of_first(self, origins: np.ndarray, steps: int) -> np.ndarray:
        """Whether each origin forecasts any of the model's first `steps`, such as those that it has learnt."""
        on_clock = origins + self.first_step
        return (on_clock + self.schema.horizon >= 0) & (on_clock + 1 < steps)

    def silence_notices(self, origins: np.ndarray) -> list[str]:
        """Notices of the variables and the nodes that have no reading in the histories of these rising origins."""
        schema, source = self.schema, self.panel.source
        histories = self.panel.period(range(origins[0] + 1 - schema.history, origins[-1] + 1))
        is_silent = histories.counts(Flag.KNOWN_FROZEN) == 0
        is_dead, is_unread = is_silent.all(axis=0), np.zeros_like(is_silent)
        for name in {*self.panel.of_kind("total")} & {*schema.targets}:
            is_unread[:, schema.variables.index(name)] = np.isnan(self.panel.series(name)[: origins[-1] + 1]).all(
                axis=0
            )
        is_silent, unread = is_silent & ~is_unread, listing(np.array(schema.nodes)[is_unread.any(axis=1)])
        dead = listing(np.array(schema.variables)[is_dead])
        is_silent, targets = is_silent & ~is_dead, len(schema.targets)
        is_never = is_silent & self.features.nodes.is_unread
        absent, never = (
            listing(np.array(schema.nodes)[own[:, :targets].any(axis=1)]) for own in (is_silent & ~is_never, is_never)
        )
        notices = {
            f"{source}: no node has a reading of {dead} to go by, so forecasts are less accurate.": dead,
            f"{source}: absent or frozen, so forecast from neighbours and usual values: {absent}.": absent,
            f"{source}: no reading of a target, now or in training, so interpolated, or without coordinates given the "
            f"network's usual values: {never}.": never,
            f"{source}: no total to go on from, so the forecast is empty: {unread}.": unread,
        }
        return [notice for notice, names in notices.items() if names]

    def readings(self, steps: np.ndarray | slice) -> np.ndarray:
        """The inputs [..., node, variable] in the data's units, less what was known by then to be frozen."""
        return self.panel.read(steps, without=Flag.KNOWN_FROZEN)

    def truth(self, steps: np.ndarray | slice) -> np.ndarray:
        """The targets [..., node, target] in the data's units, less whole frozen runs."""
        return self.panel.read(steps, without=Flag.FROZEN)[..., : len(self.schema.targets)]

    def usual(self, steps: np.ndarray, table_rows: np.ndarray | None = None) -> np.ndarray:
        """The scaled usual values [..., statistic, node, target]. `table_rows` stand in for the fitted table's."""
        usual = self.features.nodes.usual
        rows = usual.table[self.slots[steps]] if table_rows is None else table_rows
        return self.features.scaler.fold(usual.with_seasons(rows, self.season_terms[steps]), len(self.schema.targets))

    def last(self, origins: np.ndarray) -> Tensor:
        """The targets' latest scaled readings [origin, node, target], however old."""
        history = self.schema.history
        latest = self.readings(origins)[..., : len(self.schema.targets)]
        if len(lacking := np.flatnonzero(np.isnan(latest).any(axis=(1, 2)))):
            if isinstance(self.panel, StoredPanel):  # a frozen reading is the same as the last before the freeze
                latest[lacking] = [self.panel.latest(origin)[:, : latest.shape[-1]] for origin in origins[lacking]]
            else:
                if self._last_before_block is None:  # a forecast never asks this of its places
                    self._last_before_block = self._last_before_blocks()
                readings = self.readings(self.steps(origins[lacking])[:, :history])
                latest[lacking] = _latest(readings, self._last_before_block[(origins[lacking] + 1) // history])
        return torch.from_numpy(self.features.scaler.scale(latest))

    def series(self, steps: np.ndarray, usual: StepUsual | None = None, ahead: np.ndarray | None = None) -> Series:
        """These steps, laid out for assembling. Those past the panel's end have no readings.

        `ahead` are the positions of those that are forecast, if not all are. Only they get their recent anomalies.
        """
        if usual is None:
            table = self.features.nodes.usual.table
            usual = StepUsual(table[self.slots[steps]], table[None, :, 0], np.zeros(len(steps), int))
        scale, within = self.features.scaler.scale, steps.clip(max=len(self.panel) - 1)
        assert self.panel.flags is not None
        values, flags = scale(self.panel.read(within)), self.panel.flags[within]
        readings, targets = (
            np.where(flags & np.uint8(own), np.nan, values) for own in (Flag.KNOWN_FROZEN, Flag.FROZEN)
        )
        targets = np.ascontiguousarray(targets[..., : len(self.schema.targets)])
        readings[steps > within] = targets[steps > within] = np.nan
        future = readings[..., len(self.schema.targets + self.schema.past_inputs) :]
        other_kind = usual.means[usual.fits, self.features.calendar.other_slots(self.slots[steps])] - usual.rows[:, 0]
        departures = (
            self._recent(steps, usual, np.arange(len(steps)) if ahead is None else np.unique(ahead)),
            other_kind[..., : targets.shape[-1]],
        )
        for part in departures:  # an angle's usual values are a sine and a cosine
            part[..., self.features.scaler.is_angle[: targets.shape[-1]]] = 0
        known = readings, self.usual(steps, usual.rows), self.calendar[steps], future, *departures, self.days[steps]
        return Series(*map(torch.from_numpy, (*known, targets)))

    def batch(self, origins: np.ndarray) -> Batch:
        steps, rows = np.unique(self.steps(origins), return_inverse=True)
        series = self.series(steps, ahead=rows[:, self.schema.history :])
        return series.batch(torch.from_numpy(rows), self.schema.history, self.last(origins))

    def _last_before_blocks(self) -> np.ndarray:
        """The latest reading before every `history`-th step. Each window holds one, so no search goes further."""
        history, targets = self.schema.history, len(self.schema.targets)
        last = np.full((len(self.panel) // history + 1, len(self.schema.nodes), targets), np.nan, np.float32)
        last[1:] = self.readings(slice(history - 1, None, history))[..., :targets]
        for block in np.flatnonzero(np.isnan(last[1:]).any(axis=(1, 2))) + 1:
            readings = self.readings(slice((block - 1) * history, block * history))
            last[block] = _latest(readings[None], last[None, block - 1])[0]
        return last

    def _recent(self, steps: np.ndarray, usual: StepUsual, wanted: np.ndarray) -> np.ndarray:
        """The median anomaly [step, series, node, target] over each series' lags, or NaN where none has a reading."""
        nodes, targets, fitted = len(self.schema.nodes), len(self.schema.targets), self.features.nodes.usual
        recent = np.full((len(steps), len(self.lags), nodes, targets), np.nan, np.float32)
        for series, lags in enumerate(self.lags):
            lags = lags[lags <= steps.max()]
            for some in time_blocks((len(wanted), len(lags), nodes, targets)) if len(lags) else ():
                block = wanted[some]
                earlier = (steps[block] - lags[:, None]).clip(min=0)
                means = usual.means[usual.fits[block], self.slots[earlier], None]
                anomalies = self.features.scaler.scale(self.readings(earlier)[..., :targets])
                anomalies -= fitted.with_seasons(means, self.season_terms[earlier])[..., 0, :, :targets]
                anomalies[steps[block] < lags[:, None]] = np.nan
                recent[block, series] = median_of(anomalies)
        return recent


def _latest(readings: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The targets' last reading in [window, step, node, variable], or else the `earlier` [window, node, target]."""
    latest = readings[:, -1, :, : earlier.shape[-1]].copy()
    window, node, target = np.nonzero(np.isnan(latest))
    backwards = np.column_stack([readings[window, ::-1, node, target], earlier[window, node, target]])
    latest[window, node, target] = backwards[np.arange(len(backwards)), np.isnan(backwards).argmin(axis=1)]
    return latest
