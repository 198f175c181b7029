"""Calibration: the factors that make a model's bands hold at each lead, node and time of day."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from stforecast.data.clock import DAY
from stforecast.features.kriging import Kriging
from stforecast.features.recent import calibration_spacing
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.bands import Bands
from stforecast.inference.baselines import NAMES, mostly_zero
from stforecast.inference.bias import relative_errors
from stforecast.inference.forecast import Forecast
from stforecast.inference.headroom import HEADROOMS
from stforecast.inference.places import fit_kriging
from stforecast.models.analogues import Analogues

DAY_PARTS = 8

# The evidence at which a factor moves half of the way to what it shows.
_HALF_TRUST_ERRORS, _HALF_TRUST_ORIGINS, _HALF_TRUST_DAYS = 10, 24, 6
_HARM = 1.002  # the most that correcting the bias may raise the error by
_LEANING, _MOST_LEANING = 4, 0.25  # a record of n horizons has bands that are wider by 4 / n


@dataclass(frozen=True)
class Calibration:
    """What the validation period showed of a model's errors."""

    by_lead: np.ndarray  # [lead, target, quantile]: conformal factors for the quantiles' distances from the median
    by_node: np.ndarray  # [node, target]: further factors, which are 1 in the mean square
    by_time: np.ndarray  # [part of the day, target]: the same
    by_headroom: np.ndarray  # [headroom, target]: factors for the upper side, which come before all others
    bias_gain: np.ndarray  # [target]: 1, or 0 where correcting the bias did harm
    blend: np.ndarray  # [baseline, node, target]
    fitted_steps: int  # errors on the steps that the weights were fitted to say nothing
    kriging: Kriging | None = None  # what leaving sensors out showed, where they have coordinates
    analogues: Analogues | None = None

    @property
    def used_analogues(self) -> Analogues | None:
        """The analogues, if they have a share. An update may give one to those that have none."""
        return self.analogues if self.analogues and self.analogues.shares.any() else None

    @classmethod
    def neutral(cls, schema: Schema, fitted_steps: int) -> Self:
        nodes, targets = len(schema.nodes), len(schema.targets)
        by_lead = np.ones((schema.horizon, targets, len(schema.quantiles)), np.float32)
        others = (np.ones((rows, targets), np.float32) for rows in (nodes, DAY_PARTS, len(HEADROOMS)))
        by_node, by_time, by_headroom = others
        blend = np.zeros((len(NAMES), nodes, targets), np.float32)
        return cls(by_lead, by_node, by_time, by_headroom, np.ones(targets, np.float32), blend, fitted_steps)


class ErrorSums(NamedTuple):
    """The conformal scores of one origin's forecast, or their sum over many."""

    counts: np.ndarray  # [lead or node, target, quantile, bin]
    origins: np.ndarray  # [lead or node, target]: how many had a score to count
    by_node: np.ndarray  # [squared scores or their number, node, target]. A fully observed origin counts 1
    by_time: np.ndarray  # [the same, part of the day, target]
    signed: np.ndarray  # [lead, node, target]: the errors, for the bias

    def plus(self, other: "ErrorSums", sign: int = 1) -> "ErrorSums":
        return ErrorSums(*(own + np.int64(sign) * part for own, part in zip(self, other, strict=True)))


NO_ERRORS = ErrorSums(*[np.zeros(1, np.int64)] * 5)


class Calibrator:
    """Turns forecasts into ErrorSums, and those into factors."""

    def __init__(self, windows: Windows) -> None:
        self._windows, schema, scaler = windows, windows.schema, windows.features.scaler
        targets = len(schema.targets)
        spreads = windows.features.node_spreads()[:, :targets] / scaler.spread[:targets]
        self.is_sparse = mostly_zero(windows)
        self.bands = Bands(schema.quantiles, scaler.scale(scaler.floor[:targets]), spreads, self.is_sparse)
        self.spacing = calibration_spacing(schema)
        # Without a graph nothing passes between nodes, not even their errors.
        self.is_apart = len(schema.nodes) > 1 and not len(windows.features.nodes.graph.weights)
        self.leaning = np.float32(1 + min(_LEANING * schema.horizon / schema.seen_steps, _MOST_LEANING))
        self._total, self._errors = NO_ERRORS, np.zeros((2, targets))  # with the bias corrected, and without

    def spaced(self, origins: np.ndarray) -> np.ndarray:
        """Those of the origins that are calibration origins, which lie on a fixed grid of the model's clock."""
        return origins[(origins + self._windows.first_step) % self.spacing == 0]

    def day_parts(self, origins: np.ndarray) -> np.ndarray:
        """The part of the day that each lead falls in, [origin, lead]."""
        slots, ahead = self._windows.features.calendar.slots, np.arange(1, self._windows.schema.horizon + 1)
        return self._windows.slots[origins[:, None] + ahead] % slots * DAY_PARTS // slots

    def sums(self, origins: np.ndarray, quantiles: np.ndarray, by_node: bool = False) -> list[ErrorSums]:
        """The sums of each origin's scaled `quantiles`. Scores are counted for each lead, or else `by_node`."""
        windows, schema, scaler = self._windows, self._windows.schema, self._windows.features.scaler
        truth = windows.readings(origins[:, None] + np.arange(1, schema.horizon + 1))[..., : len(schema.targets)]
        errors = scaler.shorter_way(scaler.scale(truth) - quantiles[..., schema.quantiles.index(0.5)])
        counts = self.bands.count(quantiles, errors, by_node)
        squares = self.bands.squares(quantiles, errors)  # [origin, 2, lead, node, target]
        parts = self.day_parts(origins)[:, None, None] == np.arange(DAY_PARTS)[:, None]
        by_time = parts @ squares.mean(axis=3) / schema.horizon
        was_scored = np.asarray(counts.any(axis=(-2, -1)))
        return list(
            map(ErrorSums, counts, was_scored, squares.mean(axis=2), by_time, relative_errors(quantiles, errors))
        )

    def group_factors(self, total: ErrorSums, prior: Calibration, spacing: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The factors by node and by time of day, from the `prior`'s towards what the sums show.

        The sums' origins are `spacing` times as dense as calibration origins, and say no more for that.
        """
        origins = total.by_node[1] / spacing
        days = total.by_time[1].sum(axis=0) / spacing * (self.spacing * self._windows.schema.clock.step / DAY)
        return (
            _towards(prior.by_node, total.by_node, origins / (origins + _HALF_TRUST_ORIGINS)),
            _towards(prior.by_time, total.by_time, days / (days + _HALF_TRUST_DAYS)),
        )

    def add(self, forecast: Forecast) -> None:
        for sums in self.sums(forecast.origins, forecast.raw):
            self._total = self._total.plus(sums)
        scaler, middle = self._windows.features.scaler, forecast.schema.quantiles.index(0.5)
        truth = scaler.scale(self._windows.truth(forecast.steps))
        medians = np.stack([scaler.scale(forecast.encoded[..., middle]), forecast.raw[..., middle]])
        self._errors += np.nansum(abs(scaler.shorter_way(truth - medians)), axis=(1, 2, 3), dtype=float)

    def calibration(self, neutral: Calibration) -> Calibration:
        """The factors that all forecasts which were added call for. Few errors move them little from `neutral`."""
        errors = self._total.counts.sum(axis=-1) / self.spacing
        trust = (errors / (errors + _HALF_TRUST_ERRORS)).astype(np.float32)
        by_lead = np.nan_to_num(self.bands.factors_for(self._total.counts), nan=1) ** trust
        by_node, by_time = self.group_factors(self._total, neutral, self.spacing)
        factors = replace(neutral, by_lead=by_lead, by_node=by_node, by_time=by_time)
        is_harmless = self._errors[0] <= _HARM * self._errors[1]
        return replace(factors, bias_gain=is_harmless.astype(np.float32), kriging=fit_kriging(self._windows))


def _towards(prior: np.ndarray, sums: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Each group's root mean square score over that of all groups, as far as it is trusted.

    The 90 % quantile of errors is much the same multiple of their root mean square whatever their tails, so these
    factors leave the pooled coverage as it is.
    """
    squares, counts = sums
    is_known = (counts > 1e-9) & (squares.sum(axis=0) > 1e-9)  # what a running sum leaves is not exactly 0
    with np.errstate(invalid="ignore", divide="ignore"):
        shown = squares.clip(min=0) / counts / (squares.sum(axis=0) / counts.sum(axis=0))
    return np.sqrt(np.where(is_known, prior**2 + trust * (shown - prior**2), prior**2)).astype(np.float32)
