"""Calibration: the bands' conformal factors, from the errors of earlier forecasts whose truth is known."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stforecast.data.clock import DAY
from stforecast.data.splits import any_between, origins_within
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.bands import Bands
from stforecast.inference.forecast import Forecast

_ORIGINS = 64  # earlier forecasts that a band rests on
_STORED_WEIGHT = 8  # in origins: the stored factors steady a full set, and stand in for all that are lacking
_ERRORS_TO_HALF_TRUST = 10
_LEAST_SPACING = 5  # steps between calibration origins

Forecasts = Iterable[tuple[np.ndarray, np.ndarray]]  # origins, and their scaled and sorted quantiles
CountsCache = dict[bytes, np.ndarray]  # the last call's counts, by a digest of the readings behind them


@dataclass(frozen=True)
class Calibration:
    """The factors that a model stores for its bands. New weights need new ones."""

    factors: np.ndarray  # [lead, target, quantile]
    fitted_steps: int  # errors on the steps that the weights were fitted to say nothing

    @classmethod
    def neutral(cls, schema: Schema, fitted_steps: int) -> "Calibration":
        return cls(np.ones((schema.horizon, len(schema.targets), len(schema.quantiles)), np.float32), fitted_steps)


class Calibrator:
    """Finds the factors to store: those that the forecasts of a period call for together."""

    def __init__(self, windows: Windows) -> None:
        self._windows, self._bands = windows, _bands_for(windows)
        self._counts = np.zeros(1)

    def add(self, forecast: Forecast) -> None:
        errors = _errors(self._windows, forecast.origins, forecast.raw)
        self._counts = self._counts + self._bands.count(forecast.raw, errors).sum(axis=0)

    def factors(self) -> np.ndarray:
        """The factors. Few errors move them little from 1."""
        errors = self._counts.sum(axis=-1) / _spacing(self._windows.schema)  # closer ones say much the same
        trust = (errors / (errors + _ERRORS_TO_HALF_TRUST)).astype(np.float32)
        return np.nan_to_num(self._bands.factors_for(self._counts), nan=1) ** trust


class RollingBands:
    """Bands that follow the errors at the latest calibration origins.

    Those lie on a fixed grid of the model's clock, so a backtest and a single forecast use the same ones.
    """

    def __init__(
        self,
        windows: Windows,
        calibration: Calibration,
        run: Callable[[np.ndarray], Forecasts],
        by_node: bool,
        cache: CountsCache,
    ) -> None:
        """Each lead has factors from the errors of all nodes or, `by_node`, each node from those of all leads."""
        self._windows, self._calibration, self._run, self._by_node = windows, calibration, run, by_node
        self._horizon, self._spacing, self._bands = (
            windows.schema.horizon,
            _spacing(windows.schema),
            _bands_for(windows),
        )
        self._cache, self._grid = cache, self._choose_origins()
        self._counts: dict[int, np.ndarray] = {}
        self._in_use: set[int] = set()
        self._total = self._scored = np.zeros(1, np.int64)  # their counts, and how many of them had an error to count
        self._factors = calibration.factors[:, None]

    def calibrated(self, origins: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """The calibrated quantiles. It is quickest with origins that rise from call to call."""
        lasts = origins - self._horizon
        stops = np.searchsorted(self._grid, lasts, "right")
        starts = np.searchsorted(self._grid, lasts - _ORIGINS * self._spacing, "right")
        if (own := np.isin(origins, self._grid)).any():
            self._count([(origins[own], quantiles[own])])
        by_origin = [self._factors_from(self._grid[start:stop]) for start, stop in zip(starts, stops, strict=True)]
        return self._bands.calibrated(quantiles, np.stack(np.broadcast_arrays(*by_origin)))

    def _choose_origins(self) -> np.ndarray:
        windows, schema = self._windows, self._windows.schema
        if len(schema.quantiles) == 1:
            return np.arange(0)
        origins = origins_within(range(len(windows.panel)), schema.history, self._horizon)
        is_on_grid = (origins + windows.first_step) % self._spacing == 0
        origins = windows.with_input(origins[is_on_grid & ~windows.reach_into(origins, self._calibration.fitted_steps)])
        return origins[any_between(windows.has_readings, origins + 1, origins + self._horizon)]

    def _factors_from(self, origins: np.ndarray) -> np.ndarray:
        """The factors [lead, node or 1, target, quantile] that these calibration origins call for."""
        wanted, stored = set(origins.tolist()), self._calibration.factors[:, None]
        if wanted == self._in_use:
            return self._factors
        self._recall(sorted(wanted - self._counts.keys()))
        for origin in wanted ^ self._in_use:
            sign, counts = np.int64(1 if origin in wanted else -1), self._counts[origin]
            self._total = self._total + sign * counts
            self._scored = self._scored + sign * counts.any(axis=(-2, -1))
        self._in_use, self._factors = wanted, stored
        if wanted:
            self._counts = {origin: counts for origin, counts in self._counts.items() if origin >= origins[0]}
            recent, weight = self._bands.factors_for(self._total), self._scored[..., None] / (_ORIGINS + _STORED_WEIGHT)
            recent, weight = (np.expand_dims(part, 0 if self._by_node else 1) for part in (recent, weight))
            self._factors = stored + np.nan_to_num(recent - stored) * weight.astype(np.float32)
        return self._factors

    def _recall(self, origins: list[int]) -> None:
        """Count the errors at these origins, or take them from the cache."""
        if not origins:
            return
        digests = dict(zip(origins, self._digests(np.array(origins)), strict=True))
        known = dict(self._cache)
        self._counts |= {origin: known[digest] for origin, digest in digests.items() if digest in known}
        self._count(self._run(np.array([origin for origin in origins if origin not in self._counts], int)))
        self._cache.clear()
        self._cache.update({digest: self._counts[origin] for origin, digest in digests.items()})

    def _digests(self, origins: np.ndarray) -> Iterator[bytes]:
        windows = self._windows
        for steps, time in zip(windows.steps(origins), windows.panel.clock.times(origins), strict=True):
            earlier = windows.carried[(steps[-1] + 1 - self._horizon) // windows.schema.history]
            content = windows.readings(slice(steps[0], steps[-1] + 1)).tobytes() + earlier.tobytes()
            yield hashlib.sha1(content + time.isoformat().encode(), usedforsecurity=False).digest()

    def _count(self, forecasts: Forecasts) -> None:
        for origins, quantiles in forecasts:
            parts = (quantiles, _errors(self._windows, origins, quantiles))
            counts = self._bands.count(*(part.swapaxes(1, 2) if self._by_node else part for part in parts))
            self._counts.update(zip(origins.tolist(), counts, strict=True))


def _bands_for(windows: Windows) -> Bands:
    schema, scaler = windows.schema, windows.features.scaler
    return Bands(schema.quantiles, scaler.scale(scaler.floor[: len(schema.targets)]))


def _errors(windows: Windows, origins: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The truth less the median, scaled."""
    schema, scaler = windows.schema, windows.features.scaler
    truth = windows.readings(origins[:, None] + np.arange(1, schema.horizon + 1))[..., : len(schema.targets)]
    return scaler.shorter_way(scaler.scale(truth) - quantiles[..., schema.quantiles.index(0.5)])


def _spacing(schema: Schema) -> int:
    """The steps between calibration origins, which span several horizons but no season, at every time of day."""
    step = schema.clock.step
    least = max(_LEAST_SPACING if step < DAY / 2 else 1, schema.horizon // 5)
    return next(spacing for spacing in itertools.count(least) if math.gcd(spacing, DAY // step or 1) == 1)
