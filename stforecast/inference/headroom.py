"""Headroom: factors for the upper side of a band near a top that readings do not pass, such as a humidity of 100.

A forecast's headroom is the distance from its median to the top, over that to its highest quantile.
"""

from collections.abc import Iterable

import numpy as np

from stforecast.features.windows import Windows
from stforecast.inference.forecast import Forecast

# The factors are given at these headrooms. The first is 1: a forecast well past the top shows that it no longer holds.
HEADROOMS = np.array([-1, 0, 0.5, 0.75, 1, 1.25, 1.6, 2.2, 3.5])

_FEWEST_NODES, _SHARE_OF_NODES = 3, 0.25
_HALF_TRUST = 10  # whole forecasts of a node
_FACTORS = 0.3, 1.25


def tops_of(windows: Windows) -> np.ndarray:
    """Each target's highest training reading, if many nodes have exactly that as theirs. Otherwise NaN."""
    targets, scaler = len(windows.schema.targets), windows.features.scaler
    moments = windows.features.nodes.moments
    highest = np.where(moments.counts > 0, moments.highest, np.nan)[:, :targets]  # format 1 has only stand-ins
    tops = np.fmax.reduce(highest)
    is_shared = (highest == tops).sum(axis=0) >= max(_FEWEST_NODES, _SHARE_OF_NODES * len(highest))
    has_band = windows.schema.quantiles[-1] > 0.5
    return np.where(is_shared & has_band & ~scaler.is_angle[:targets], tops, np.nan)


def fit_headroom(windows: Windows, forecasts: Iterable[Forecast]) -> np.ndarray:
    """The factors [headroom, target]: the conformal one near each headroom, beside that of all forecasts."""
    levels, tops = windows.schema.quantiles, windows.features.scaler.scale(tops_of(windows))
    raw, truth = map(np.concatenate, zip(*((own.raw, windows.truth(own.steps)) for own in forecasts), strict=True))
    factors = np.ones((len(HEADROOMS), len(tops)), np.float32)
    for target in np.flatnonzero(~np.isnan(tops)):
        quantiles, readings = raw[..., target, :], windows.features.scaler.scale(truth)[..., target]
        median, reach = _median_and_reach(quantiles[~np.isnan(readings)], levels)
        scores = (readings[~np.isnan(readings)] - median) / reach
        if not len(scores) or (pooled := np.quantile(scores, levels[-1])) <= 0:
            continue
        nearest = np.digitize((tops[target] - median) / reach, (HEADROOMS[1:] + HEADROOMS[:-1]) / 2)
        for at in np.unique(nearest[nearest > 0]):
            own = scores[nearest == at]
            trust = len(own) / (len(own) + _HALF_TRUST * windows.schema.horizon)
            factors[at, target] = np.clip(np.quantile(own, levels[-1]) / pooled, *_FACTORS) ** trust
    return factors


def apply_headroom(quantiles: np.ndarray, factors: np.ndarray, windows: Windows) -> None:
    """Scale the upper side of the scaled `quantiles` [..., target, quantile], in place."""
    levels = windows.schema.quantiles
    for target in np.flatnonzero((factors != 1).any(axis=0)):
        median, reach = _median_and_reach(quantiles[..., target, :], levels)
        top = windows.features.scaler.scale(tops_of(windows))[target]
        own = np.interp((top - median) / reach, HEADROOMS, factors[:, target])
        upper = quantiles[..., target, levels.index(0.5) + 1 :]
        upper += (upper - median[..., None]) * (own[..., None] - 1)


def bend_under(tail: np.ndarray, quantiles: np.ndarray, top: float) -> None:
    """Bend the values [..., value] beyond the highest of the `quantiles` so that they near the top, in place.

    Where that quantile has passed the top, they keep as near to it.
    """
    edge = quantiles[..., -1:]
    room = np.maximum(abs(top - edge), 1e-6)
    np.copyto(tail, edge - room * np.expm1(np.minimum(edge - tail, 0) / room), where=tail > edge)


def _median_and_reach(quantiles: np.ndarray, levels: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    median = quantiles[..., levels.index(0.5)]
    return median, np.maximum(quantiles[..., -1] - median, 1e-6)
