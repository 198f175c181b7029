"""Conformal bands: each quantile's distance from the median is scaled by a factor that makes it hold.

A reading's score is its distance from the median over the quantile's. Scores are kept as counts in fixed bins, which
add up over origins whatever the number of nodes.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from stforecast.features.usual import LEVELS

_NARROWEST, _WIDEST, _BINS = 1 / 16, 64, 64
_BIN_WIDTH = np.log(_WIDEST / _NARROWEST) / (_BINS - 1)  # of the logarithm. The first bin is all below the narrowest
_LEAST_DISTANCE = 1e-4  # in scaled units, like the next
_AT_THE_FLOOR = 0.01


class Bands:
    """Conformal arithmetic on scaled and sorted forecasts [origin, lead, node, target, quantile]."""

    def __init__(self, levels: Sequence[float], floors: np.ndarray) -> None:
        """`floors` [target] is where readings can pile up, such as no rain, or else -inf."""
        self._levels, self._median, self._floors = np.array(levels), list(levels).index(0.5), floors
        self._sides = np.sign(self._levels - 0.5).astype(np.float32)
        # The two edges of a band share a factor: alone, each would chase the last fortnight's bias.
        distances = abs(self._levels - 0.5)
        self._pooled = np.isclose(distances[:, None], distances).astype(float)

    def count(self, quantiles: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The scores' counts [origin, lead, target, quantile, bin]. `errors` are the truth less the median, or NaN."""
        origins, leads, nodes, targets, levels = quantiles.shape
        counts = np.zeros((origins, leads, targets, levels, _BINS), np.min_scalar_type(nodes))
        offsets = _BINS * np.arange(origins * leads * targets).reshape(origins, leads, 1, targets)
        for level in np.flatnonzero(self._sides):
            edge = quantiles[..., level]
            scores = errors / self._distance(edge, quantiles[..., self._median], self._sides[level])
            # An edge on the floor cannot be passed, and would make the other edges answer for it.
            is_counted = ~np.isnan(scores) & (edge > self._floors + _AT_THE_FLOOR)
            logs = np.log(np.clip(scores[is_counted], _NARROWEST / 2, _WIDEST) / _NARROWEST)
            bins = np.ceil(logs / _BIN_WIDTH).clip(0, _BINS - 1).astype(np.intp)
            places = np.broadcast_to(offsets, scores.shape)[is_counted] + bins
            counts[..., level, :] = np.bincount(places, minlength=offsets.size * _BINS).reshape(
                origins, leads, targets, -1
            )
        return counts

    def factors_for(self, counts: np.ndarray) -> np.ndarray:
        """The factors [lead, target, quantile] that leave each level its due share of the scores, or else NaN."""
        counts = self._pooled @ counts
        below = counts.cumsum(axis=-1)
        total = below[..., -1:]
        due = np.minimum((total + 1) * np.maximum(self._levels, 1 - self._levels)[:, None], total)  # the conformal rank
        found = (below < due).sum(axis=-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            spare = np.take_along_axis(below - due, found, -1) / np.take_along_axis(counts, found, -1)
        return (_NARROWEST * np.exp(_BIN_WIDTH * np.maximum(found - spare, 0)))[..., 0].astype(np.float32)

    def calibrated(self, quantiles: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The quantiles, with their distances scaled by the `factors`. The median stays, and quantiles do not cross."""
        result, median = quantiles.copy(order="K"), quantiles[..., self._median]
        for level in (*range(self._median - 1, -1, -1), *range(self._median + 1, len(self._levels))):
            side = self._sides[level]
            edge = median + self._distance(quantiles[..., level], median, side) * factors[..., level]
            result[..., level] = (np.maximum if side > 0 else np.minimum)(edge, result[..., level - int(side)])
        return result

    @staticmethod
    def _distance(edge: np.ndarray, median: np.ndarray, side: np.float32) -> np.ndarray:
        return edge - median + side * np.float32(_LEAST_DISTANCE)


def widened_to_usual(
    quantiles: np.ndarray, levels: Sequence[float], usual: np.ndarray, is_angle: np.ndarray
) -> np.ndarray:
    """Quantiles that take in the `usual` range [origin, lead, LEVELS, node, target], extended by a normal law.

    An angle's band takes its share of the compass.
    """
    middle, low, high = np.moveaxis(usual, 2, 0)[..., None]
    deviations = np.array([NormalDist().inv_cdf(level) for level in levels]) / NormalDist().inv_cdf(LEVELS[-1])
    edges = middle + deviations * np.where(deviations > 0, high - middle, middle - low)
    round_the_compass = quantiles[..., [levels.index(0.5)]] + 4 * (np.array(levels) - 0.5)
    edges = np.where(is_angle[:, None], round_the_compass, edges).astype(np.float32)
    return np.where((edges - quantiles) * deviations > 0, edges, quantiles)
