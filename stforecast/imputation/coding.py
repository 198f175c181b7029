"""The Coding: a variable's readings as series that suit a regression, and the way back."""

from typing import NamedTuple, Self

import numpy as np

from stforecast.angles import from_vector, to_vector
from stforecast.data.variables import Variable
from stforecast.imputation.gaps import interpolated, nearest_readings

_POWERS = (1, 1 / 2, 1 / 3)
_WORTHWHILE_SKEW = 0.2  # what a stronger root must take away
_READINGS_SAMPLED = 200_000
_LEAST_ROOT = 0.1  # of the mean, where a root's slope is taken


class Estimate(NamedTuple):
    """Values [node, time] in a variable's units, and how far their band reaches either way before it is calibrated."""

    value: np.ndarray
    below: np.ndarray
    above: np.ndarray


class Coding(NamedTuple):
    """An angle has two channels, its sine and cosine. Others have one: a total's increments, or else the readings.

    A skewed quantity is taken to a root. Each channel has a mean of 0 and a variance of 1.
    """

    variable: Variable
    offsets: np.ndarray  # [node, 1], where float32 would lose the changes
    power: float = 1
    centre: float = 0
    spread: float = 1
    least_rise: float = 0  # from the floor to the next reading, if readings do rest on the floor

    @classmethod
    def fit(cls, variable: Variable, readings: np.ndarray) -> Self:
        """The coding that suits these readings [node, time]."""
        has_offsets = variable.offsets is not None
        coding = cls(variable, np.nan_to_num(interpolated(readings)[:, :1]) if has_offsets else np.zeros((1, 1), "f"))
        sample = coding.encode(readings)[0, :, :: readings.size // _READINGS_SAMPLED | 1].astype(float)
        if variable.kind == "angle" or not len(sample := sample[~np.isnan(sample).all(axis=1)]):
            return coding
        power = 1.0
        if np.nanquantile(sample, 0.01) >= 0 and not has_offsets:
            skews = [abs(_skew(_root(sample, own))) + _WORTHWHILE_SKEW * rank for rank, own in enumerate(_POWERS)]
            power = _POWERS[np.argmin(skews)]
        roots = _root(sample, power)
        if variable.kind != "total" and variable.floor is not None and np.any(readings == variable.floor):
            above = readings[readings > variable.floor]
            coding = coding._replace(least_rise=float(above.min() - variable.floor) if len(above) else 0)
        return coding._replace(power=power, centre=float(np.nanmean(roots)), spread=float(np.nanstd(roots)) or 1.0)

    @property
    def channels(self) -> int:
        return 2 if self.variable.kind == "angle" else 1

    def encode(self, readings: np.ndarray) -> np.ndarray:
        """[node, time] → [channel, node, time]."""
        if self.variable.kind == "angle":
            return np.stack(to_vector(readings), dtype=np.float32)
        if self.variable.kind == "total":
            follows_gap = np.isnan(np.roll(readings, 1, axis=1))
            readings = np.where(follows_gap, np.nan, self.variable.encode(readings.T, ()).T)
        return ((_root(readings - self.offsets, self.power) - self.centre) / self.spread)[None].astype(np.float32)

    def slopes(self, coded: np.ndarray) -> np.ndarray:
        """What a small error at these coded values costs in the variable's units, against one at its mean."""
        if self.power == 1 or self.centre <= 0:
            return np.ones_like(coded)
        return (1 + coded * (self.spread / self.centre)).clip(min=_LEAST_ROOT) ** (1 / self.power - 1)

    def decode(self, quantiles: np.ndarray, readings: np.ndarray) -> Estimate:
        """The estimate from a coded band and its median [3, channel, node, time], for the gaps in these readings."""
        low, median, high = quantiles
        if self.variable.kind == "angle":
            reach = np.degrees(np.arctan2(np.hypot(*(high - low)) / 2, np.hypot(*median)))
            return Estimate(from_vector(median[0], median[1]), reach, reach)
        low, median, high = _root(quantiles[:, 0] * self.spread + self.centre, 1 / self.power)
        if self.variable.kind == "total":
            return _accumulated(median, (high - low) / 2, readings)
        return Estimate(median + self.offsets, median - low, high - median)

    def interpolate(self, readings: np.ndarray) -> np.ndarray:
        """Straight lines across the gaps of [node, time]."""
        if self.variable.kind == "angle":
            return from_vector(*interpolated(self.encode(readings)))
        return interpolated(readings)

    def limits(self, readings: np.ndarray) -> np.ndarray:
        """The least and the most that is possible, [2, node, time]. A total lies between its neighbours."""
        floor, ceiling = (None, None) if self.variable.kind == "angle" else (self.variable.floor, self.variable.ceiling)
        bounds = np.array([-np.inf if floor is None else floor, np.inf if ceiling is None else ceiling])[:, None, None]
        if self.variable.kind != "total":
            return np.broadcast_to(bounds, (2, *readings.shape))
        sides = np.stack([_at(readings, steps) for steps in nearest_readings(np.isnan(readings))])
        return np.where(np.isnan(sides), bounds, sides)

    def bounded(self, values: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """The values within their limits. One that a sensor would read as the floor, as in a dry hour, is the floor."""
        floor = self.variable.floor or 0
        if self.variable.kind == "angle":
            return (values - floor) % 360 + floor
        return (np.where(values < floor + self.least_rise / 2, floor, values) if self.least_rise else values).clip(
            *limits
        )

    def banded(self, values: np.ndarray, reaches: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """The lower edge, the value and the upper edge [3, ...]. An angle's edges may lie beyond the turn's ends."""
        values = self.bounded(values, limits)
        if self.variable.kind == "angle":
            return np.stack([values - reaches[0].clip(max=180), values, values + reaches[1].clip(max=180)])
        return self.bounded(np.stack([values - reaches[0], values, values + reaches[1]]), limits)


def _accumulated(rises: np.ndarray, reaches: np.ndarray, totals: np.ndarray) -> Estimate:
    """Totals that rise in proportion to `rises` from one reading to the next, and by them beyond the last.

    Where a total has fallen across a gap, nothing tells when it started again, so that gap has no values.
    """
    sides = nearest_readings(np.isnan(totals))
    last, following = (_at(totals, steps) for steps in sides)

    def since_and_until(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = np.cumsum(parts.clip(min=1e-6 * np.nanmax(parts, initial=1e-6)), axis=1, dtype=float)
        return sums - _at(sums, sides[0]), _at(sums, sides[1]) - sums

    since, until = since_and_until(rises)
    between = last + (following - last) * since / np.maximum(since + until, 1e-300)
    value = np.where(np.isnan(last), following - until, np.where(np.isnan(following), last + since, between))
    since, until = since_and_until(np.square(reaches))  # as of a Brownian bridge
    reach = np.where(np.isnan(between), np.fmin(since, until), since * until / np.maximum(since + until, 1e-300)) ** 0.5
    return Estimate(np.where(following < last, np.nan, value), reach, reach)


def _at(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The values [node, time] at these steps, with NaN for those just outside."""
    return np.take_along_axis(np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan), steps, axis=1)


def _root(values: np.ndarray, power: float) -> np.ndarray:
    return values if power == 1 else np.sign(values) * np.abs(values) ** power


def _skew(values: np.ndarray) -> float:
    """The mean skewness of the series [node, time]."""
    apart = values - np.nanmean(values, axis=1, keepdims=True)
    return float(np.mean(np.nanmean(apart**3, axis=1) / (np.nanmean(apart**2, axis=1) ** 1.5 + 1e-30)))
