"""Marginals: the whole distribution of each step, through its calibrated quantiles and in the shape of past errors."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

BINS = 500  # of equal probability
PILED = 0.2  # the share of readings at the floor from which they pile up there

_MOST_BEND, _HALVINGS, _FORECASTS_TO_BEND, _VALUES_TO_BEND = 8, 8, 2000, 50
_NEAREST_EDGE = 0.25
_MOST_WIDTH_CLASSES, _MOST_LEAD_CLASSES = 12, 4
_FLOOR_REACH = 10  # times the least distance
_ERRORS_FOR_A_CLASS, _FEWEST_ERRORS = 1000, 100  # the first counts the leads of one origin as one


class Knots(NamedTuple):
    """One target's forecasts, as its distribution starts from them. Arrays are [origin, lead, node, ...]."""

    levels: tuple[float, ...]
    quantiles: np.ndarray  # in the data's units. One that is next to the floor lies on it
    reach: np.ndarray  # [..., below or above]: the distance from the median to the band's edge, and never 0
    width: np.ndarray  # of the band and of those around it: a dry spot in a wet network is no safe bet
    floor: float

    @classmethod
    def of(cls, levels: tuple[float, ...], quantiles: np.ndarray, least: np.ndarray, floor: float, apart: bool) -> Self:
        """`least` [node] is a distance too small to matter. Nodes that are `apart` learn nothing of each other."""
        quantiles = np.where(abs(quantiles - floor) < least[:, None] / 2, floor, quantiles).astype(np.float32)
        median = quantiles[..., [levels.index(0.5)]]
        distances = abs(quantiles[..., [0, -1]] - median) / least[:, None]
        around = distances.mean(axis=1 if apart else (1, 2), keepdims=True)
        # Where a band has shrunk onto the floor, its width says nothing of how much may still come.
        reach = distances + np.where(quantiles[..., :1] == floor, _FLOOR_REACH + around, 1)
        return cls(levels, quantiles, reach * least[:, None], (distances + around).sum(axis=-1), floor)

    @property
    def reaches_floor(self) -> np.ndarray:
        return self.quantiles[..., 0] == self.floor

    def sample(self, chosen: np.ndarray, step: int) -> Self:
        """Every `step`th of the chosen forecasts, as the nodes of one origin and lead."""
        return self._replace(**{name: getattr(self, name)[chosen][None, None, ::step] for name in self._fields[1:4]})

    def standardised(self, errors: np.ndarray) -> np.ndarray:
        """The errors of the median, each over the reach on its side."""
        return errors / np.where(errors > 0, self.reach[..., 1], self.reach[..., 0])


class Marginal(NamedTuple):
    """One target's past errors, standardised, in classes by lead and by the band's width."""

    widths: np.ndarray  # the limits between the classes of width
    shapes: np.ndarray  # [lead class, width class, bin]: the mean error in each bin, which keeps the tails' mass
    on_floor: np.ndarray  # [lead class, width class]: the share of readings on the floor, where the band reaches it

    @classmethod
    def normal(cls, levels: tuple[float, ...]) -> Self:
        """The shape to assume where there are no errors to learn one from."""
        return cls.of_shape(_normal_shape(max(levels[-1], 1 - levels[0])))

    @classmethod
    def of_shape(cls, shape: np.ndarray, on_floor: float = 0) -> Self:
        return cls(np.zeros(0, np.float32), shape[None, None], np.full((1, 1), on_floor, np.float32))

    @classmethod
    def fit(cls, knots: Knots, errors: np.ndarray, at_floor: np.ndarray) -> tuple[Self, np.ndarray]:
        """The marginal of the median's `errors`, and the shares [below or up to, ...] of their class beside each."""
        scores, is_known = knots.standardised(errors), ~np.isnan(errors)
        shares = np.full((2, *errors.shape), np.nan, np.float32)
        if is_known.sum() < _FEWEST_ERRORS:
            return cls.normal(knots.levels), shares
        count = max(is_known.sum() // (_ERRORS_FOR_A_CLASS * errors.shape[1]), 1)
        by_width = min(count, _MOST_WIDTH_CLASSES) if len(knots.levels) > 1 else 1
        by_lead = min(count // by_width, _MOST_LEAD_CLASSES, errors.shape[1])
        # The widest bands differ most from each other.
        limits = np.quantile(knots.width[is_known], 1 - np.linspace(1, 0, by_width + 1)[1:-1] ** 1.5)
        shapes, on_floor = np.empty((by_lead, by_width, BINS), np.float32), np.zeros((by_lead, by_width), np.float32)
        marginal = cls(np.unique(limits).astype(np.float32), shapes, on_floor)
        classes = marginal._classes(knots)
        for number, shape in enumerate(shapes.reshape(-1, BINS)):
            own = is_known & (classes == number)
            chosen = own if own.sum() >= _FEWEST_ERRORS else is_known
            ordered = np.sort(scores[chosen])
            shares[:, own] = [ordered.searchsorted(scores[own], side) / len(ordered) for side in ("left", "right")]
            shape[:] = bin_means(ordered, BINS)
            if knots.levels[-1] > 0.5 and at_floor[chosen].mean() > PILED:
                # A network's median hovers just above the floor, and would give every dry step some rain.
                reaching = chosen & knots.reaches_floor
                on_floor.flat[number] = share = min(at_floor[reaching].sum() / (reaching.sum() or 1), knots.levels[-1])
                shares[1, own & at_floor] = shares[1, own & at_floor].clip(min=share)
                sample = knots.sample(chosen, -(-chosen.sum() // _FORECASTS_TO_BEND))
                _match_mean(shape, share, sample, errors[chosen].mean())
            else:
                _match_edges(shape, knots.levels)
        shares[0, at_floor] = 0  # it might have been any lower
        return marginal, shares

    def values(self, knots: Knots, count: int) -> np.ndarray:
        """`count` equally likely values [origin, lead, node, count], in rising order and not yet within bounds."""
        levels, quantiles, middle = knots.levels, knots.quantiles, knots.levels.index(0.5)
        table, classes = self.shapes.reshape(-1, BINS), self._classes(knots)
        shape, at_levels = bin_means(table, count), _at_levels(table, levels)
        stops = [0, *np.searchsorted((np.arange(count) + 0.5) / count, levels), count]
        values = np.empty((*classes.shape, count), np.float32)
        # Each piece runs outwards from the knot that is nearer to the median: to the next knot, or on into a tail.
        for piece, part in enumerate(map(slice, stops[:-1], stops[1:])):
            inner, outer = (piece - 1, piece) if piece > middle else (piece, piece - 1)
            rise = shape[:, part] - at_levels[:, [inner]]
            if 0 <= outer < len(levels):
                run = at_levels[:, [outer]] - at_levels[:, [inner]]
                share = np.divide(rise, run, np.zeros_like(rise), where=run != 0).clip(0, 1)
                length = quantiles[..., outer] - quantiles[..., inner]
            else:
                share = ((outer - inner) * rise).clip(min=0)
                length = (outer - inner) * knots.reach[..., int(outer > inner)]
            np.multiply(share[classes], length[..., None], out=values[..., part])
            values[..., part] += quantiles[..., [inner]]
        if self.on_floor.any():
            shares = self.on_floor.ravel()[classes] * knots.reaches_floor
            values[np.arange(count) + 0.5 < count * shares[..., None]] = knots.floor
        return values

    def _classes(self, knots: Knots) -> np.ndarray:
        by_lead, by_width, _ = self.shapes.shape
        horizon = knots.width.shape[1]
        leads = (np.sqrt(np.arange(horizon) / horizon) * by_lead).astype(int)  # the first leads differ most
        return leads[:, None] * by_width + self.widths.searchsorted(knots.width)


def _at_levels(shapes: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    bins = np.minimum(np.multiply(levels, BINS).astype(int), BINS - 1)
    return (shapes[..., bins] + shapes[..., np.maximum(bins - 1, 0)]) / 2


def _match_edges(shape: np.ndarray, levels: tuple[float, ...]) -> None:
    """Stretch each side of a shape to 1 at the band's edge, so that its tail is in step with the calibrated band."""
    at_levels = _at_levels(shape, levels)
    shape -= (middle := at_levels[levels.index(0.5)])
    for side, edge in ((shape < 0, middle - at_levels[0]), (shape > 0, at_levels[-1] - middle)):
        shape[side] /= max(edge, _NEAREST_EDGE) if edge else 1


def _match_mean(shape: np.ndarray, on_floor: float, knots: Knots, mean_error: float) -> None:
    """Bend a shape's upper half until its forecasts add up to their readings.

    Where readings pile up at the floor, all of the total comes from there, and a band that is a little off would
    carry into it.
    """
    middle, top = BINS // 2, min(int(knots.levels[-1] * BINS), BINS - 1)
    low, high = shape[middle], shape[top]
    inner = ((shape[middle:top] - low) / (high - low)).clip(0, 1) if high > low else np.zeros(top - middle)
    tail, due, bend = shape[top:] - high, knots.quantiles[..., knots.levels.index(0.5)].mean() + mean_error, 1.0
    for halving in range(1, _HALVINGS + 1):
        shape[middle:top], shape[top:] = low + (high - low) * inner**bend, high + tail / bend
        mean = Marginal.of_shape(shape, on_floor).values(knots, _VALUES_TO_BEND).clip(min=knots.floor).mean()
        bend *= _MOST_BEND ** (np.sign(mean - due) / 2**halving)


def bin_means(ordered: np.ndarray, count: int) -> np.ndarray:
    """The means of `count` bins of equal probability, of values that rise along the last axis."""
    size = ordered.shape[-1]
    edges = np.linspace(0, size, count + 1)
    whole = np.minimum(edges.astype(int), size - 1)
    before = np.cumsum(ordered, axis=-1, dtype=float) - ordered
    sums = np.diff(before[..., whole] + (edges - whole) * ordered[..., whole])
    # Rounding must not lift a bin of equal values, such as those of no rain, off that value.
    first, last = ordered[..., whole[:-1]], ordered[..., np.ceil(edges[1:] - 1e-9).astype(int) - 1]
    return (sums * (count / size)).clip(first, last).astype(ordered.dtype)


@cache
def _normal_shape(outer_level: float) -> np.ndarray:
    deviations = np.array([NormalDist().inv_cdf((number + 0.5) / BINS) for number in range(BINS)], np.float32)
    return deviations / (NormalDist().inv_cdf(outer_level) or 1)
