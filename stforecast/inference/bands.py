"""Conformal bands: each quantile's distance from the median is scaled by a factor that makes it hold.

A reading's score is its distance from the median over the quantile's. Scores are kept as counts in fixed bins, which
add up over origins whatever the number of nodes.
"""

from collections.abc import Sequence

import numpy as np

_NARROWEST, _WIDEST, _BINS = 1 / 16, 64, 64
_BIN_WIDTH = np.log(_WIDEST / _NARROWEST) / (_BINS - 1)  # of the logarithm. The first bin is all below the narrowest
_LEAST_DISTANCE = 1e-4  # of the smallest node's scale, like the next
_AT_THE_FLOOR = 0.01
_LARGEST_SQUARED = 2.5  # or one incident would set a node's band


class Bands:
    """Conformal arithmetic on scaled and sorted forecasts [origin, lead, node, target, quantile]."""

    def __init__(self, levels: Sequence[float], floors: np.ndarray, smallest_scale: np.ndarray | float = 1) -> None:
        """`floors` [target] is where readings can pile up, such as no rain, or else -inf."""
        self._levels, self._median = np.array(levels), list(levels).index(0.5)
        self._floors = floors + _AT_THE_FLOOR * smallest_scale
        self._least_distance = np.float32(_LEAST_DISTANCE) * smallest_scale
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
            is_counted = ~np.isnan(scores) & (edge > self._floors)
            logs = np.log(np.clip(scores[is_counted], _NARROWEST / 2, _WIDEST) / _NARROWEST)
            bins = np.ceil(logs / _BIN_WIDTH).clip(0, _BINS - 1).astype(np.intp)
            places = np.broadcast_to(offsets, scores.shape)[is_counted] + bins
            counts[..., level, :] = np.bincount(places, minlength=offsets.size * _BINS).reshape(
                origins, leads, targets, -1
            )
        return counts

    def squares(self, quantiles: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The squared scores against the band's outer edges, and which were scored: [origin, 2, lead, node, target]."""
        is_above = errors > 0
        edge, side = (
            np.where(is_above, quantiles[..., -1], quantiles[..., 0]),
            np.where(is_above, *self._sides[[-1, 0]]),
        )
        is_scored = ~np.isnan(errors) & (side != 0) & (edge > self._floors)
        distances = self._distance(edge, quantiles[..., self._median], side)
        scores = np.divide(errors, distances, np.zeros_like(errors), where=is_scored)
        return np.stack([np.square(scores.clip(max=_LARGEST_SQUARED)), is_scored], axis=1)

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

    def _distance(self, edge: np.ndarray, median: np.ndarray, side: np.ndarray) -> np.ndarray:
        return edge - median + side * self._least_distance
