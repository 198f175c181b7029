"""Conformal bands: each quantile's distance from the median is scaled by a factor that makes it hold.

A reading's score is its distance from the median over the quantile's. Scores are kept as counts in fixed bins, which
add up over origins whatever the number of nodes.
"""

from collections.abc import Sequence

import numpy as np

_NARROWEST, _WIDEST, _BINS = 1 / 16, 64, 64
_BIN_WIDTH = np.log(_WIDEST / _NARROWEST) / (_BINS - 1)  # of the logarithm. The first bin is all below the narrowest
# These three are in a node's own standard deviations.
_LEAST_DISTANCE, _AT_THE_FLOOR, _CLEAR_OF_THE_FLOOR = 1e-4, 0.01, 1
_LARGEST_SQUARED = 2.5  # or one incident would set a node's band


class Bands:
    """Conformal arithmetic on scaled and sorted forecasts [origin, lead, node, target, quantile]."""

    def __init__(self, levels: Sequence[float], floors: np.ndarray, spreads: np.ndarray, is_sparse: np.ndarray) -> None:
        """Bands at these levels, for nodes whose scaled readings have these `spreads` [node, target].

        `floors` [target] is where readings can pile up, such as no rain, or else -inf. Where `is_sparse`, most do.
        """
        self._levels, self._median = np.array(levels), list(levels).index(0.5)
        self._spreads = spreads
        self._lowest_counted = floors + np.where(is_sparse, _CLEAR_OF_THE_FLOOR, _AT_THE_FLOOR) * spreads
        self._sides = np.sign(self._levels - 0.5).astype(np.float32)
        # The two edges of a band share a factor: alone, each would chase the last fortnight's bias.
        distances = abs(self._levels - 0.5)
        self._pooled = np.isclose(distances[:, None], distances).astype(float)

    def count(self, quantiles: np.ndarray, errors: np.ndarray, by_node: bool = False) -> np.ndarray:
        """The scores' counts [origin, lead or node, target, quantile, bin], of `errors` that are NaN if unknown."""
        origins, leads, nodes, targets, levels = quantiles.shape
        rows, pooled = (nodes, leads) if by_node else (leads, nodes)
        counts = np.zeros((origins, rows, targets, levels, _BINS), np.min_scalar_type(pooled))
        offsets = np.expand_dims(_BINS * np.arange(origins * rows * targets).reshape(origins, rows, -1), 2 - by_node)
        for level in np.flatnonzero(self._sides):
            scores, is_counted = self._scores(errors, quantiles[..., level], quantiles, self._sides[level])
            logs = np.log(np.clip(scores[is_counted], _NARROWEST / 2, _WIDEST) / _NARROWEST)
            bins = np.ceil(logs / _BIN_WIDTH).clip(0, _BINS - 1).astype(np.intp)
            places = np.broadcast_to(offsets, scores.shape)[is_counted] + bins
            counts[..., level, :] = np.bincount(places, minlength=offsets.size * _BINS).reshape(
                -1, rows, targets, _BINS
            )
        return counts

    def squares(self, quantiles: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The squared scores against the band's outer edges, and which count: [origin, 2, lead, node, target]."""
        is_above = errors > 0
        edge, side = (
            np.where(is_above, quantiles[..., -1], quantiles[..., 0]),
            np.where(is_above, *self._sides[[-1, 0]]),
        )
        with np.errstate(invalid="ignore", divide="ignore"):  # a side that has no quantile
            scores, is_counted = self._scores(errors, edge, quantiles, side)
        is_counted &= side != 0
        return np.stack([np.where(is_counted, np.square(scores.clip(max=_LARGEST_SQUARED)), 0), is_counted], axis=1)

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

    def _scores(
        self, errors: np.ndarray, edge: np.ndarray, quantiles: np.ndarray, side: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The errors over the edge's distance from the median, and which of them count.

        An edge on the floor cannot be passed, and would make the other edge answer for it. Where most readings are on
        the floor, one just above it is passed by any multiple, and would blow up the bands of the wet spells.
        """
        median, is_clear = quantiles[..., self._median], edge > self._lowest_counted
        return errors / self._distance(edge, median, side), is_clear & ~np.isnan(errors)

    def _distance(self, edge: np.ndarray, median: np.ndarray, side: np.ndarray) -> np.ndarray:
        return edge - median + side * _LEAST_DISTANCE * self._spreads
