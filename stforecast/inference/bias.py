"""Bias correction: a forecast moves towards the errors that the latest forecasts from that time of day made.

The shape of the day changes with the season, and a network that has not had the season errs alike day after day.
"""

import numpy as np

_LARGEST_ERROR = 0.6  # of half the band, so that a front or a jam counts for little more than its sign
_HOURS = 3  # within which an origin is at the same time of day
_HALF_TRUST = 8  # origins
_GAIN = 1.5  # makes up for the clipping


def relative_errors(quantiles: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The `errors` [..., lead, node, target] in halves of their bands, clipped. One that is unknown is 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        relative = np.nan_to_num(errors / _half_band(quantiles)).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
    return np.asarray(relative.round(2))  # so that the last digits of earlier forecasts do not reach this one


def bias_of(quantiles: np.ndarray, earlier: list[np.ndarray], days_apart: np.ndarray) -> np.ndarray:
    """How far one forecast [lead, node, target, quantile] should move, by the `earlier` relative errors."""
    weights = (1 - abs((days_apart + 0.5) % 1 - 0.5) * 24 / _HOURS).clip(min=0).astype(np.float32)
    total = sum(weights[at] * earlier[at] for at in np.flatnonzero(weights))
    return np.asarray(_half_band(quantiles) * total * (_GAIN / (weights.sum() + _HALF_TRUST)))


def _half_band(quantiles: np.ndarray) -> np.ndarray:
    return np.asarray((quantiles[..., -1] - quantiles[..., 0]) / 2)
