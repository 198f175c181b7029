"""Kriging: values at places that have no sensor, as weighted means of the nearest sensors' values."""

import itertools
from typing import NamedTuple, Self

import numpy as np

from stforecast.angles import from_vector, shorter_way, to_vector
from stforecast.geometry import nearest, spacing_of

_NEIGHBOURS, _STEPS_SAMPLED = 20, 192
_MOST_LEFT_OUT, _FEWEST_SENSORS = 64, 3
# Matérn covariances: rough or smooth, a range in the sensors' spacings, and a nugget. A saved model has this order.
_COVARIANCES = list(itertools.product((False, True), (1, 2, 4, 8, 16), (0.003, 0.02, 0.1, 0.4, 2)))
_CONVICTION = 2  # independent errors that each sensor which is left out counts as
_FAVOUR = 3
_LEAST_SHARE = 0.02
_TRIMMED = 0.15  # of the weight, at each end
_ROUGH = 0.6  # of the plain mean's error
_SHARES = np.linspace(0, 1, 201)
_PLACES_AT_ONCE = 1024


class Weights(NamedTuple):
    """How one target is interpolated at some places."""

    sensors: np.ndarray  # [place, neighbour]
    weights: np.ndarray  # [place, neighbour], which add up to 1
    deviations: np.ndarray  # [place]: the kriging standard deviation, in no unit
    is_trimmed: bool  # whether the highest and the lowest neighbours are discounted, as where jams are local

    @property
    def shares(self) -> np.ndarray:
        """The weights without the negative ones, which again add up to 1."""
        return (positive := self.weights.clip(min=0)) / positive.sum(axis=1, keepdims=True)

    def __call__(self, values: np.ndarray, is_angle: bool = False) -> np.ndarray:
        """[..., sensor] → [..., place]. An angle is in degrees."""
        if is_angle:
            sines, cosines = to_vector(values)
            return from_vector(self(sines), self(cosines))
        near = values[..., self.sensors]
        means = (near * self.weights).sum(axis=-1)
        if not self.is_trimmed:
            return means
        shares, order = self.shares, near.argsort(axis=-1)
        ends = np.take_along_axis(np.broadcast_to(shares, near.shape), order, -1).cumsum(axis=-1)
        inner = np.diff(ends.clip(_TRIMMED, 1 - _TRIMMED), prepend=_TRIMMED) / (1 - 2 * _TRIMMED)
        return means + (inner * np.take_along_axis(near, order, -1) - near * shares).sum(axis=-1)


class Kriging(NamedTuple):
    """Each target's mix of covariances and its errors, both found by leaving each sensor out in turn."""

    shares: np.ndarray  # [target, covariance and then inverse distance]; NaN with too few sensors
    is_trimmed: np.ndarray  # [target]
    spacing: np.ndarray  # [target]
    errors: np.ndarray  # [target, share]: the quantiles of the absolute errors over their deviations
    mae: np.ndarray  # [target, 2]: its own, and that of the other sensors' plain mean

    @classmethod
    def fit(cls, values: np.ndarray, points: np.ndarray, is_angle: np.ndarray) -> Self:
        """`values` [time, node, target] are a sample of readings, and `points` are from `geometry.cartesian`."""
        fits = [_fit(values[..., target], points, bool(flag)) for target, flag in enumerate(is_angle)]
        return cls(*map(np.array, zip(*fits, strict=True)))

    @property
    def is_fitted(self) -> np.ndarray:
        return ~np.isnan(self.spacing)

    def weights(self, target: int, sensors: np.ndarray, places: np.ndarray) -> Weights:
        """The weights of the `sensors` at the `places`. Both are points, without NaN."""
        near = nearest(sensors, places, _NEIGHBOURS)
        offsets = (sensors[near] - places[:, None]) / self.spacing[target]
        parts = [
            _mixed(self.shares[target], offsets[start : start + _PLACES_AT_ONCE])
            for start in range(0, len(places), _PLACES_AT_ONCE)
        ]
        weights, deviations = map(np.concatenate, zip(*parts, strict=True))
        return Weights(near, weights, deviations, bool(self.is_trimmed[target]))

    def reach(self, target: int, weights: Weights, levels: tuple[float, ...]) -> np.ndarray:
        """How far each level's quantile of the error lies from the interpolated value, [place, level]."""
        return weights.deviations[:, None] * np.interp(abs(2 * np.array(levels) - 1), _SHARES, self.errors[target])


def sample_of(steps: np.ndarray) -> np.ndarray:
    """As many of these steps as a fit needs, in order."""
    return np.sort(np.random.default_rng(0).permutation(steps)[:_STEPS_SAMPLED])


def _fit(values: np.ndarray, points: np.ndarray, is_angle: bool) -> tuple[np.ndarray | float, ...]:
    usable = ~np.isnan(values).all(axis=0) & ~np.isnan(points).any(axis=1)
    values, points = values[~np.isnan(values[:, usable]).all(axis=1)][:, usable], points[usable]
    if len(points) < _FEWEST_SENSORS or not (spacing := spacing_of(points)):
        return np.full(len(_COVARIANCES) + 1, np.nan), False, np.nan, np.full(len(_SHARES), np.nan), np.full(2, np.nan)
    left_out = np.linspace(0, len(points) - 1, min(len(points), _MOST_LEFT_OUT)).astype(int)
    near = nearest(points, points[left_out], _NEIGHBOURS + 1)
    # By id, since two sensors at one spot tie for first place.
    near = np.take_along_axis(near, (near == left_out[:, None]).argsort(axis=1, kind="stable"), 1)[:, :-1]
    offsets, truth = (points[near] - points[left_out, None]) / spacing, values[:, left_out]
    sines, cosines = to_vector(values)
    whole = from_vector(_without_gaps(sines), _without_gaps(cosines)) if is_angle else _without_gaps(values)

    def errors(weights: Weights) -> np.ndarray:
        return abs(shorter_way(weights(whole, is_angle) - truth, is_angle))

    *each, inverse = (Weights(near, *_mixed(alone, offsets), False) for alone in np.eye(len(_COVARIANCES) + 1))
    maes = np.array([np.nanmean(errors(weights)) for weights in each]) + 1e-30
    shares = (maes.min() / maes) ** (_CONVICTION * len(left_out))
    shares *= shares > _LEAST_SHARE
    shares = np.append(shares / shares.sum(), 0)
    # The best of many covariances flatters itself, so inverse distances keep a share unless they clearly lose.
    losses = np.nanmean(errors(inverse) - errors(Weights(near, *_mixed(shares, offsets), False)), axis=0)
    shares[-1] = _FAVOUR * np.exp(-len(losses) * max(losses.mean(), 0) ** 2 / (2 * losses.var() + 1e-30))
    shares /= shares.sum()
    plain = Weights(near, *_mixed(shares, offsets), False)
    best, alike = plain, plain._replace(weights=np.full(near.shape, 1 / near.shape[1]))
    if maes.min() > _ROUGH * np.nanmean(errors(alike)):  # on a smooth field, trimming would bend the slopes
        best = min(plain, plain._replace(is_trimmed=True), key=lambda weights: np.nanmean(errors(weights)))
    missed = errors(best)
    quantiles = np.nanquantile(missed / best.deviations, _SHARES)
    return shares, best.is_trimmed, spacing, quantiles, np.nanmean([missed, errors(alike)], axis=(1, 2))


def _without_gaps(values: np.ndarray) -> np.ndarray:
    """[time, node], with a gap as the node's mean plus the others' mean anomaly."""
    means = np.nanmean(values, axis=0)
    return np.where(np.isnan(values), means + np.nanmean(values - means, axis=1, keepdims=True), values)


def _mixed(shares: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ordinary kriging's weights and deviations for neighbours at these `offsets` [place, neighbour, axis]."""
    distances = np.linalg.norm(offsets, axis=-1)
    between = np.linalg.norm(offsets[:, None] - offsets[:, :, None], axis=-1)
    inverse = 1 / (np.square(distances) + 1e-6)
    weights, deviations = shares[-1] * inverse / inverse.sum(axis=1, keepdims=True), np.zeros(len(distances))
    for index in np.flatnonzero(shares[:-1]):
        is_smooth, reach, nugget = _COVARIANCES[index]
        own, mutual = (np.exp(-part / reach) * (1 + is_smooth * part / reach) for part in (distances, between))
        solved = np.linalg.solve(mutual + nugget * np.eye(own.shape[1]), np.stack([own, np.ones_like(own)], axis=-1))
        simple, even = solved[..., 0], solved[..., 1]
        lacking = (1 - simple.sum(axis=1)) / even.sum(axis=1)
        weights += shares[index] * (simple + lacking[:, None] * even)
        variances = 1 + nugget - (simple * own).sum(axis=1) + lacking**2 * even.sum(axis=1)
        deviations += shares[index] * np.sqrt(variances / (nugget + reach ** -(1.0 + is_smooth)))
    return weights, deviations
