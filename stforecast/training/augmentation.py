"""Augmentation: training windows that show what happens in service, and more weather than a short record has."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stforecast.features.dataset import WindowDataset
from stforecast.features.fitted import NEAR_THE_FLOOR
from stforecast.features.folds import OutOfFoldWindows
from stforecast.features.normality import mixed_share
from stforecast.models.batch import Batch, Inputs

_WIDEST_MIX = 0.4 * np.pi
_GAIN_CHANCE, _GAIN, _AMPLITUDE = 0.5, 0.1, 0.3  # the last two are standard deviations of a logarithm
_LASTING_CHANCE = 0.6  # that the latest days and weeks had the gain too
_SHIFT_CHANCE, _LARGEST_SHIFT = 0.01, 50
_ODD_DAY_OFF_CHANCE, _ODD_WORKING_DAY_CHANCE, _TODAY_SHARE = 0.4, 0.08, 0.4
_NO_RECENT_CHANCE = 0.15


class Draws(NamedTuple):
    """Random numbers for one process's `rows` of a batch. All are drawn, so the number of processes does not matter."""

    random: np.random.Generator
    batch_size: int
    rows: slice

    def uniform(self, *shape: int) -> np.ndarray:
        return self.random.random((self.batch_size, *shape), np.float32)[self.rows]

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal((self.batch_size, *shape), np.float32)[self.rows]

    def happens(self, chance: float, *shape: int) -> np.ndarray:
        return self.uniform(*shape) < chance


def beside(tensor: Tensor, array: np.ndarray) -> Tensor:
    """The array on the tensor's device."""
    return torch.from_numpy(array).to(tensor.device, non_blocking=True)


class Augmentation:
    """Each method returns a batch with one kind of change, made to some of its windows or nodes."""

    def __init__(self, dataset: WindowDataset, folds: OutOfFoldWindows, sensor_dropout: float) -> None:
        self._windows, self._folds, self._sensor_dropout = dataset.windows, folds, sensor_dropout
        schema, scaler, nodes = dataset.windows.schema, dataset.windows.features.scaler, dataset.windows.features.nodes
        self._history, self._targets = schema.history, len(schema.targets)
        self._ages = np.arange(schema.history)[::-1, None, None]
        self.mixed_share = mixed_share(dataset)
        times_of_day = dataset.windows.slots[folds.origins] % dataset.windows.features.calendar.slots
        self._by_time, self._times = folds.origins[times_of_day.argsort(kind="stable")], np.sort(times_of_day)
        # Gains and shifts are for the targets, unless they are angles.
        self._is_level = (np.arange(len(schema.variables)) < self._targets) & ~scaler.is_angle
        floor, far_below = scaler.scale(scaler.floor), nodes.centre - NEAR_THE_FLOOR * nodes.scale
        self._is_amount = dataset.windows.features.is_amount()
        self._pivot = np.where(self._is_amount, np.maximum(floor, far_below), nodes.centre)

    def batch(self, origins: np.ndarray, draws: Draws) -> Batch:
        if not self._windows.schema.model.adapts:
            return self.with_outages(self._folds.batch(origins), draws, partial=False)
        batch = self.mixed(origins, draws) if self.mixed_share else self._folds.batch(origins)
        if self._windows.features.calendar.kinds > 1:
            batch = self.with_odd_days(batch, origins, draws)
        return self.with_outages(self.with_shifts(self.with_gains(batch, draws), draws), draws, partial=True)

    def mixed(self, origins: np.ndarray, draws: Draws) -> Batch:
        """Windows whose anomalies are cos θ times their own, plus sin θ times another day's at the same time.

        If anomalies are normal, so is the mix, with the same correlations. It is weather that might have been, and
        the network cannot learn it by heart.
        """
        windows, history, targets = self._windows, self._history, self._targets
        times = windows.slots[origins] % windows.features.calendar.slots
        first, stop = (np.searchsorted(self._times, times, side) for side in ("left", "right"))
        others = self._by_time[np.minimum(first + (draws.uniform() * (stop - first)).astype(int), stop - 1)]
        is_mixed = draws.happens(self.mixed_share) & (others != origins)
        angles = (is_mixed * (2 * draws.uniform() - 1) * _WIDEST_MIX)[:, None] * ~windows.features.scaler.is_angle
        (both, truths, _), count = self._folds.batch(np.r_[origins, np.where(is_mixed, others, origins)]), len(origins)
        turns = beside(truths, np.r_[np.cos(angles), np.sin(angles)].astype(np.float32)[:, None, None])
        centre = beside(truths, windows.features.nodes.centre[None, None, :, targets:])
        past, ahead = both.usual[:, :, 0].tensor_split([history], dim=1)
        past = torch.cat([past, centre.expand(*past.shape[:2], -1, -1)], dim=-1)

        def mix(values: Tensor, means: Tensor) -> Tensor:
            own, other = ((values - means) * turns[..., : values.shape[-1]]).chunk(2)
            return (own + other).add_(means[:count])

        inputs = Inputs(*(part[:count] for part in both))._replace(readings=mix(both.readings, past))
        if both.recent.numel():
            inputs = inputs._replace(recent=torch.add(*(both.recent * turns[:, None, ..., :targets]).chunk(2)))
        return Batch(inputs, mix(truths, ahead))

    def with_odd_days(self, batch: Batch, origins: np.ndarray, draws: Draws) -> Batch:
        """One day has the calendar and the usual values of the other kind: a Sunday as an unannounced holiday."""
        windows, calendar, inputs = self._windows, self._windows.features.calendar, batch.inputs
        steps = windows.steps(origins)
        chosen = np.where(draws.happens(_TODAY_SHARE), origins, steps[:, 0] + draws.uniform() * (steps.shape[1] - 1))
        slots, days = windows.slots[steps], windows.days[steps]
        chances = np.where(calendar.are_days_off(slots), _ODD_DAY_OFF_CHANCE, _ODD_WORKING_DAY_CHANCE)
        is_odd = (days == windows.days[chosen.astype(int), None]) & (draws.uniform(1) < chances)
        features = windows.calendar[steps]
        features[is_odd, : calendar.kinds] = np.eye(calendar.kinds)[
            calendar.other_slots(slots[is_odd]) // calendar.slots
        ]
        moves = inputs.other_kind * beside(batch.targets, is_odd[..., None, None].astype(np.float32))
        changed = {"usual": inputs.usual + moves[:, :, None], "other_kind": inputs.other_kind.sub(moves, alpha=2)}
        return batch._replace(inputs=inputs._replace(calendar=beside(moves, features), **changed))

    def with_gains(self, batch: Batch, draws: Draws) -> Batch:
        """Amounts are larger or smaller than usual. Other targets that are mixed swing more or less about the mean."""
        (inputs, targets, _), count, nodes = batch, self._targets, len(self._pivot)
        shared, own = draws.normal(1, 1, 1), draws.normal(1, nodes, 1)
        logs = draws.happens(_GAIN_CHANCE, 1, 1, 1) * _GAIN * (shared + own)
        amplitudes = bool(self.mixed_share) * (_AMPLITUDE * shared + _GAIN * own)
        logs = np.where(self._is_amount, logs, amplitudes) * self._is_level
        gains, pivot = beside(targets, np.exp(logs, dtype=np.float32)), beside(targets, self._pivot)
        inputs = inputs._replace(readings=torch.lerp(pivot, inputs.readings, gains))
        gains, pivot = gains[..., :count], pivot[..., :count]
        if inputs.recent.numel():
            # Fresh data may be too short to have them, and more often so for the weeks.
            factors = np.exp(logs[..., :count] * draws.happens(_LASTING_CHANCE, 1, 1, 1))[:, :, None]
            is_absent = draws.happens(_NO_RECENT_CHANCE, 1, inputs.recent.shape[2], 1, 1).cumsum(axis=2) > 0
            factors = beside(targets, np.where(is_absent, np.nan, factors).astype(np.float32))
            above = inputs.usual[:, self._history :, :1] - pivot
            inputs = inputs._replace(recent=(inputs.recent + above).mul_(factors).sub_(above))
        return Batch(inputs, torch.lerp(pivot, targets, gains))

    def with_shifts(self, batch: Batch, draws: Draws) -> Batch:
        """A few nodes jump by 1 to 50 standard deviations, in or before the history, and stay there."""
        (inputs, targets, _), scale = batch, self._windows.features.nodes.scale
        shape = (1, len(scale), 1)
        sizes = (
            draws.happens(_SHIFT_CHANCE, *shape)
            * np.sign(draws.normal(*shape))
            * _LARGEST_SHIFT ** draws.uniform(*shape)
        )
        shifts = beside(targets, (sizes * scale * self._is_level).astype(np.float32))
        since = 3 * (2 * self._history / 3) ** draws.uniform(*shape)  # one or two readings cannot show that it lasts
        readings = inputs.readings.addcmul(shifts, beside(targets, (self._ages < since).astype(np.float32)))
        return Batch(inputs._replace(readings=readings), targets + shifts[..., : self._targets])

    def with_outages(self, batch: Batch, draws: Draws, partial: bool) -> Batch:
        """Sensors are absent. With `partial` outages, others fall silent before the origin, and feeds are late."""
        (nodes, variables), chance = self._pivot.shape, self._sensor_dropout
        silent = draws.happens(chance, 1, nodes, 1) * np.float32(self._history)
        if partial:
            lengths = (1.5 * self._history) ** draws.uniform(1, nodes + 1, 1)
            silent = np.maximum(silent, draws.happens(2 * chance, 1, nodes, 1) * lengths[:, :, 1:])
            # A feed brings some or all of the nodes, and some or all of their variables.
            is_fed = (draws.uniform(1, nodes, 1) < 1.5 * draws.uniform(1, 1, 1)) & draws.happens(0.7, 1, 1, variables)
            silent = np.maximum(silent, draws.happens(2 * chance, 1, 1, 1) * is_fed * lengths[:, :, :1])
        readings = batch.inputs.readings.masked_fill(beside(batch.targets, self._ages + 1 <= silent), torch.nan)
        return batch._replace(inputs=batch.inputs._replace(readings=readings))
