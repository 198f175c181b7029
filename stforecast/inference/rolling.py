"""Rolling bands and bias, which follow the errors of the latest forecasts whose truth is known at the origin."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import reduce

import numpy as np

from stforecast.data.clock import DAY
from stforecast.data.panel import time_blocks
from stforecast.data.selection import Tail
from stforecast.data.splits import any_between, origins_within
from stforecast.features.analogues import EarlierDays, reach_of
from stforecast.features.fitted import Features
from stforecast.features.recent import calibration_spacing, lags_of
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.baselines import week_of
from stforecast.inference.bias import bias_of
from stforecast.inference.calibration import NO_ERRORS, Calibration, Calibrator, ErrorSums

_ORIGINS = 64  # earlier forecasts that a band rests on
_STORED_WEIGHT = 8  # in origins: the stored factors steady a full set, and stand in for all that are lacking
_LATEST_ORIGINS, _LATEST_WEIGHT = 4, 0.8
_SHORT_RECORD = 100  # horizons. A longer one teaches the network itself to see a spell
_HALF_TRUST_LATEST = 24  # forecasts of a node

Forecasts = Iterable[tuple[np.ndarray, np.ndarray]]  # origins, and their scaled and sorted quantiles
SumsCache = dict[bytes, ErrorSums]  # the last call's sums, by a digest of all that they rest on


def tail_of(schema: Schema, features: Features, has_analogues: bool, at: object) -> Tail:
    """The times that a forecast rests on: its window, the forecasts that set its bands, and all their lags."""
    step, limits = schema.clock.step, features.nodes.frozen.limit
    lags = [7 * DAY // step, *(int(own.max()) for own in lags_of(schema, features.calendar))]
    lags += [reach_of(step) // step] * has_analogues
    earlier = (_ORIGINS + 1) * calibration_spacing(schema) + 2 * (schema.history + schema.horizon) + max(lags)
    frozen = int(limits[limits < schema.seen_steps].max(initial=0))  # a run must be known for frozen by then
    return Tail((earlier + frozen + 2) * step + DAY, (schema.horizon + 2) * step, at)


class RollingBands:
    """Calibrates forecasts by the errors at the latest calibration origins.

    Those lie on a fixed grid of the model's clock, so a backtest and a single forecast use the same ones.
    """

    def __init__(
        self, windows: Windows, stored: Calibration, run: Callable[[np.ndarray], Forecasts], cache: SumsCache
    ) -> None:
        self._windows, self._stored, self._run, self._cache = windows, stored, run, cache
        self._calibrator, self._horizon = Calibrator(windows), windows.schema.horizon
        self.is_apart, self._grid = self._calibrator.is_apart, self._choose_origins()
        has_day = windows.schema.model.adapts and windows.features.calendar.slots > 1
        # A shower must not lift a dry day's median.
        self._bias_gain = stored.bias_gain * has_day * ~self._calibrator.is_sparse
        self._sums: dict[int, ErrorSums] = {}
        self._in_use: set[int] = set()
        self._total, self._factors = NO_ERRORS, self._stored_factors()

    def calibrated(self, origins: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """The calibrated quantiles. It is quickest with origins that rise from call to call."""
        calibrator, lasts = self._calibrator, origins - self._horizon
        stops = np.searchsorted(self._grid, lasts, "right")
        starts = np.searchsorted(self._grid, lasts - _ORIGINS * calibrator.spacing, "right")
        if (own := np.isin(origins, self._grid)).any():
            self._add([(origins[own], quantiles[own])])
        factors, shifts = [], np.zeros_like(quantiles[..., :1])
        for row, (start, stop, parts) in enumerate(zip(starts, stops, calibrator.day_parts(origins), strict=True)):
            by_lead_and_node, by_time = self._factors_from(earlier := self._grid[start:stop])
            factors.append(by_lead_and_node * (calibrator.leaning * by_time[parts, None, :, None]))
            if self._bias_gain.any():
                errors = [self._sums[origin].signed for origin in earlier.tolist()]
                days_apart = (origins[row] - earlier) / self._windows.features.calendar.slots
                shifts[row, ..., 0] = self._bias_gain * bias_of(quantiles[row], errors, days_apart)
        return calibrator.bands.calibrated(quantiles + shifts, np.stack(factors))

    def _choose_origins(self) -> np.ndarray:
        windows, schema = self._windows, self._windows.schema
        if len(schema.quantiles) == 1:
            return np.arange(0)
        origins = self._calibrator.spaced(origins_within(range(len(windows.panel)), schema.history, self._horizon))
        origins = windows.with_input(origins[~windows.forecasts_any_of_first(origins, self._stored.fitted_steps)])
        return origins[any_between(windows.has_readings, origins + 1, origins + self._horizon)]

    def _stored_factors(self) -> tuple[np.ndarray, np.ndarray]:
        return self._stored.by_lead[:, None] * self._stored.by_node[..., None], self._stored.by_time

    def _factors_from(self, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factors [lead, node, target, quantile] and [part of the day, target] that these origins call for."""
        wanted = set(origins.tolist())
        if wanted == self._in_use:
            return self._factors
        self._recall(sorted(wanted - self._sums.keys()))
        for origin in wanted ^ self._in_use:
            self._total = self._total.plus(self._sums[origin], 1 if origin in wanted else -1)
        self._in_use, self._factors = wanted, self._stored_factors()
        if wanted:
            self._sums = {origin: sums for origin, sums in self._sums.items() if origin >= origins[0]}
            recent = self._calibrator.bands.factors_for(self._total.counts)
            weight = (self._total.origins[..., None] / (_ORIGINS + _STORED_WEIGHT)).astype(np.float32)
            stored = self._factors[0] if self.is_apart else self._stored.by_lead
            factors = stored + np.nan_to_num(recent - stored) * weight
            if self.is_apart:  # each node has had its own, from its errors at all leads
                self._factors = factors, self._stored.by_time
            else:
                by_node, by_time = self._calibrator.group_factors(self._total, self._stored)
                if self._windows.schema.model.adaptive:
                    factors = self._followed(factors, by_time, origins)
                self._factors = factors[:, None] * by_node[..., None], by_time
        return self._factors

    def _followed(self, factors: np.ndarray, by_time: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """The factors [lead, target, quantile], moved towards what the very latest errors at all leads call for.

        Calm and unsettled spells last for hours or days, which a long run of origins would average away.
        """
        latest = reduce(ErrorSums.plus, (self._sums[origin] for origin in origins[-_LATEST_ORIGINS:].tolist()))
        counts, parts = latest.counts.sum(axis=0, dtype=int), latest.by_time[1]
        forecasts = counts.sum(axis=-1) / self._horizon
        most = _LATEST_WEIGHT * min(_SHORT_RECORD * self._horizon / self._windows.schema.seen_steps, 1)
        weight = (most * forecasts / (forecasts + _HALF_TRUST_LATEST)).astype(np.float32)
        weight[self._calibrator.is_sparse] = 0  # one shower says little of the next
        with np.errstate(invalid="ignore"):  # a calm night is no calm spell
            usual = np.sqrt((parts * by_time**2).sum(axis=0) / parts.sum(axis=0), dtype=np.float32)
        ratio = self._calibrator.bands.factors_for(counts) / (factors.mean(axis=0) * usual[:, None])
        return factors * (1 + weight * np.nan_to_num(ratio - 1))

    def _recall(self, origins: list[int]) -> None:
        """Take the sums at these origins from the cache, or else forecast from them."""
        if not origins:
            return
        digests, known = dict(zip(origins, self._digests(np.array(origins)), strict=True)), dict(self._cache)
        self._sums |= {origin: known[digest] for origin, digest in digests.items() if digest in known}
        self._add(self._run(np.array([origin for origin in origins if origin not in self._sums], int)))
        self._cache.clear()
        self._cache.update({digest: self._sums[origin] for origin, digest in digests.items()})

    def _digests(self, origins: np.ndarray) -> Iterator[bytes]:
        """A digest of each origin's time, inputs and truth."""
        windows = self._windows
        checksums = self._by_origin(windows.steps(origins), self._checksums)
        if self._stored.used_analogues:
            steps = EarlierDays(windows).steps(origins).reshape(len(origins), -1)
            earlier = self._by_origin(steps.clip(0, origins[:, None]), lambda own: _checksums_of(windows.readings(own)))
            checksums = np.hstack([checksums, earlier, steps < 0])
        for own, last, time in zip(checksums, windows.last(origins), windows.panel.clock.times(origins), strict=True):
            content = own.tobytes() + last.numpy().tobytes() + time.isoformat().encode()
            yield hashlib.sha1(content, usedforsecurity=False).digest()

    def _by_origin(self, steps: np.ndarray, checksums: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The checksums of each origin's `steps`, of which each is summed only once."""
        distinct, rows = np.unique(steps, return_inverse=True)
        blocks = time_blocks(distinct.shape + self._windows.panel.shape[1:])
        return np.concatenate([checksums(distinct[block]) for block in blocks])[rows].reshape(len(steps), -1)

    def _checksums(self, steps: np.ndarray) -> np.ndarray:
        parts = [part.numpy() for part in self._windows.series(steps)]
        if self._stored.blend.any():
            parts.append(self._windows.readings((steps - week_of(self._windows)).clip(min=0)))
        return _checksums_of(*parts)

    def _add(self, forecasts: Forecasts) -> None:
        for origins, quantiles in forecasts:
            sums = self._calibrator.sums(origins, quantiles, by_node=self.is_apart)
            self._sums.update(zip(origins.tolist(), sums, strict=True))


def _checksums_of(*parts: np.ndarray) -> np.ndarray:
    """A checksum [row, part] of each row."""
    return np.array([[zlib.crc32(row) for row in np.ascontiguousarray(part)] for part in parts]).T
