"""Keep bands true as the season turns, from the errors of earlier forecasts whose truth is known by the origin."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from stforecast.data.clock import DAY
from stforecast.data.splits import any_between, origins_within
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.bands import Bands
from stforecast.inference.forecast import Forecast

_PROBES = 64  # earlier forecasts that a band rests on
_STORED_WEIGHT = 8  # in probes: the stored stretch steadies a full set, and stands in for all that are lacking
_ERRORS_TO_HALF_TRUST = 10
_USUAL_GAP = 5  # steps between probes

Forecasts = Iterable[tuple[np.ndarray, np.ndarray]]  # origins, and their scaled and sorted quantiles


@dataclass(frozen=True)
class Calibration:
    """What a model knows of its bands. New weights need a new one."""

    stretch: np.ndarray  # [lead, target, quantile]
    fitted_steps: int  # errors on the steps that the weights were fitted to say nothing
    latest: dict[bytes, np.ndarray] = field(default_factory=dict)  # the last call's counts, by their readings' digest

    @classmethod
    def neutral(cls, schema: Schema, fitted_steps: int) -> "Calibration":
        return cls(np.ones((schema.horizon, len(schema.targets), len(schema.quantiles)), np.float32), fitted_steps)


class Calibrator:
    """Finds the stretch to store: what the forecasts of a period call for together."""

    def __init__(self, windows: Windows) -> None:
        self._windows, self._bands = windows, _bands_for(windows)
        self._counts = np.zeros(1)

    def add(self, forecast: Forecast) -> None:
        errors = _errors(self._windows, forecast.origins, forecast.unstretched)
        self._counts = self._counts + self._bands.count(forecast.unstretched, errors).sum(axis=0)

    def stretch(self) -> np.ndarray:
        """Few errors move it little from 1."""
        errors = self._counts.sum(axis=-1) / _gap(self._windows.schema)  # closer ones say much the same
        trust = (errors / (errors + _ERRORS_TO_HALF_TRUST)).astype(np.float32)
        return np.nan_to_num(self._bands.stretch_for(self._counts), nan=1) ** trust


class RollingBands:
    """Probes lie on a fixed grid of the model's clock, so a backtest and a single forecast use the same ones."""

    def __init__(
        self, windows: Windows, calibration: Calibration, run: Callable[[np.ndarray], Forecasts], by_node: bool
    ) -> None:
        """Each lead has a stretch from the errors of all nodes or, `by_node`, each node one from those of all leads."""
        self._windows, self._calibration, self._run, self._by_node = windows, calibration, run, by_node
        self._horizon, self._gap, self._bands = windows.schema.horizon, _gap(windows.schema), _bands_for(windows)
        self._probes = self._choose_probes()
        self._counts: dict[int, np.ndarray] = {}
        self._in_use: set[int] = set()
        self._total = self._heard = np.zeros(1, np.int64)  # their counts, and how many of them had an error to count
        self._stretch = calibration.stretch[:, None]

    def stretched(self, origins: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Quickest with origins that rise from call to call."""
        lasts = origins - self._horizon
        stops = np.searchsorted(self._probes, lasts, "right")
        starts = np.searchsorted(self._probes, lasts - _PROBES * self._gap, "right")
        if (own := np.isin(origins, self._probes)).any():
            self._count([(origins[own], quantiles[own])])
        stretches = [self._stretch_from(self._probes[start:stop]) for start, stop in zip(starts, stops, strict=True)]
        return self._bands.stretched(quantiles, np.stack(np.broadcast_arrays(*stretches)))

    def _choose_probes(self) -> np.ndarray:
        windows, schema = self._windows, self._windows.schema
        if len(schema.quantiles) == 1:
            return np.arange(0)
        origins = origins_within(range(len(windows.panel)), schema.history, self._horizon)
        is_on_grid = (origins + windows.first_step) % self._gap == 0
        origins = windows.with_input(origins[is_on_grid & ~windows.reach_into(origins, self._calibration.fitted_steps)])
        return origins[any_between(windows.has_readings, origins + 1, origins + self._horizon)]

    def _stretch_from(self, probes: np.ndarray) -> np.ndarray:
        """[lead, node or 1, target, quantile]."""
        wanted, stored = set(probes.tolist()), self._calibration.stretch[:, None]
        if wanted == self._in_use:
            return self._stretch
        self._recall(sorted(wanted - self._counts.keys()))
        for probe in wanted ^ self._in_use:
            sign, counts = np.int64(1 if probe in wanted else -1), self._counts[probe]
            self._total = self._total + sign * counts
            self._heard = self._heard + sign * counts.any(axis=(-2, -1))
        self._in_use, self._stretch = wanted, stored
        if wanted:
            self._counts = {probe: counts for probe, counts in self._counts.items() if probe >= probes[0]}
            recent, weight = self._bands.stretch_for(self._total), self._heard[..., None] / (_PROBES + _STORED_WEIGHT)
            recent, weight = (np.expand_dims(part, 0 if self._by_node else 1) for part in (recent, weight))
            self._stretch = stored + np.nan_to_num(recent - stored) * weight.astype(np.float32)
        return self._stretch

    def _recall(self, probes: list[int]) -> None:
        """A model in service gets much the same readings again and again, so its latest probes are kept."""
        if not probes:
            return
        latest = self._calibration.latest
        digests = dict(zip(probes, self._digests(np.array(probes)), strict=True))
        known = dict(latest)
        self._counts |= {probe: known[digest] for probe, digest in digests.items() if digest in known}
        self._count(self._run(np.array([probe for probe in probes if probe not in self._counts], int)))
        latest.clear()
        latest.update({digest: self._counts[probe] for probe, digest in digests.items()})

    def _digests(self, probes: np.ndarray) -> Iterator[bytes]:
        windows = self._windows
        for steps, time in zip(windows.steps(probes), windows.panel.clock.times(probes), strict=True):
            earlier = windows.carried[(steps[-1] + 1 - self._horizon) // windows.schema.history]
            content = windows.readings(slice(steps[0], steps[-1] + 1)).tobytes() + earlier.tobytes()
            yield hashlib.sha1(content + time.isoformat().encode(), usedforsecurity=False).digest()

    def _count(self, forecasts: Forecasts) -> None:
        for probes, quantiles in forecasts:
            parts = (quantiles, _errors(self._windows, probes, quantiles))
            counts = self._bands.count(*(part.swapaxes(1, 2) if self._by_node else part for part in parts))
            self._counts.update(zip(probes.tolist(), counts, strict=True))


def _bands_for(windows: Windows) -> Bands:
    schema, scaler = windows.schema, windows.statistics.scaler
    return Bands(schema.quantiles, scaler.scale(scaler.floor[: len(schema.targets)]))


def _errors(windows: Windows, origins: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """The truth less the median, scaled."""
    schema, scaler = windows.schema, windows.statistics.scaler
    truth = windows.readings(origins[:, None] + np.arange(1, schema.horizon + 1))[..., : len(schema.targets)]
    return scaler.turn(scaler.scale(truth) - quantiles[..., schema.quantiles.index(0.5)])


def _gap(schema: Schema) -> int:
    """Probes span several horizons but not a season, and fall at every time of day."""
    step = schema.clock.step
    least = max(_USUAL_GAP if step < DAY / 2 else 1, schema.horizon // 5)
    return next(gap for gap in itertools.count(least) if math.gcd(gap, DAY // step or 1) == 1)
