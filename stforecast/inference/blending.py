"""Blending: forecasts move towards simple rules where validation shows that those know more.

A node that clearly lost to a baseline moves towards it. All nodes may move towards the latest days and last week.
"""

import numpy as np

from stforecast.data.clock import DAY
from stforecast.features.windows import Windows
from stforecast.inference.baselines import NAMES, baseline_forecast, baselines_of, last_week, mostly_zero
from stforecast.inference.forecast import Forecast
from stforecast.models.batch import Inputs

RULES = (*NAMES, "recent")  # a saved blend has this order

_PARTS, _PARTS_TO_LOSE = 8, 0.8  # of the validation period; and the share of them in which the model must have lost
_CLEAR_LOSS = 1.1
_FEWEST_HORIZONS = 8  # in the period. With fewer, its parts would share their readings
_PULLS = np.array([0, 0.1, 0.2, 0.4, 0.6], np.float32)
_WORTHWHILE_GAIN = 0.005
_FARTHEST_PULL = 0.5  # of half the band, so that a holiday last week, or today, does little harm
_FULL_PULL_AFTER = DAY / 8  # before that, the latest readings say more


class BlendFitter:
    """Sums the errors of the model and of the baselines in each part of a period."""

    def __init__(self, windows: Windows, origins: np.ndarray) -> None:
        self._windows, self._origins, schema = windows, origins, windows.schema
        self._names = [name for name in NAMES if any(name in own for own in baselines_of(windows).values())]
        self._errors = np.zeros((1 + len(self._names), _PARTS, len(schema.nodes), len(schema.targets)))
        self._pulled = np.zeros((len(_PULLS), _PARTS, len(schema.targets)))

    def add(self, forecast: Forecast) -> None:
        windows, scaler = self._windows, self._windows.features.scaler
        truth = scaler.scale(windows.truth(forecast.steps))
        medians = [forecast.raw[..., windows.schema.quantiles.index(0.5)]]
        medians += [baseline_forecast(name, windows, forecast.origins, forecast.inputs) for name in self._names]
        parts = np.searchsorted(self._origins, forecast.origins) * _PARTS // len(self._origins)
        for errors, median in zip(self._errors, medians, strict=True):
            np.add.at(errors, parts, np.nansum(abs(scaler.shorter_way(truth - median)), axis=1))
        if windows.lags:
            missed, way = truth - medians[0], _towards_recent(forecast.raw, windows, forecast.origins, forecast.inputs)
            for errors, pull in zip(self._pulled, _PULLS, strict=True):
                np.add.at(errors, parts, np.nansum(abs(missed - pull * way), axis=(1, 2)))

    def weights(self) -> np.ndarray:
        """Each rule's share, [RULES, node, target]."""
        shares = self._shares()
        return np.concatenate([shares, np.broadcast_to(self._pulls(), shares[:1].shape)])

    def _pulls(self) -> np.ndarray:
        """The pull [target] that is best on the whole, of those that help in most parts."""
        pulled, unpulled = self._pulled, self._pulled[0]
        is_clear = (pulled < unpulled).sum(axis=1) > (unpulled > 0).sum(axis=0) / 2
        totals = np.where(is_clear, pulled.sum(axis=1), np.inf)
        totals[0] = (1 - _WORTHWHILE_GAIN) * unpulled.sum(axis=0)
        return np.asarray(_PULLS[totals.argmin(axis=0)])

    def _shares(self) -> np.ndarray:
        """Each baseline's share [NAMES, node, target]. It rises with the model's loss, if that is clear."""
        model, best = self._errors[0], self._errors[1:].sum(axis=1).argmin(axis=0)
        rival = np.take_along_axis(self._errors[1:], best[None, None], axis=0)[0]
        lost, scored = (model > rival).sum(axis=0), (model != rival).sum(axis=0)
        is_clear = (model.sum(axis=0) > _CLEAR_LOSS * rival.sum(axis=0)) & (lost >= _PARTS_TO_LOSE * scored)
        is_clear &= (scored > _PARTS / 2) & (len(self._origins) >= _FEWEST_HORIZONS * self._windows.schema.horizon)
        share = is_clear * (1 - np.square(rival.sum(axis=0) / np.where(is_clear, model.sum(axis=0), np.inf)))
        return np.array([share * (np.array(self._names)[best] == name) for name in NAMES], np.float32)


def blend_shift(
    weights: np.ndarray, quantiles: np.ndarray, windows: Windows, origins: np.ndarray, inputs: Inputs
) -> np.ndarray:
    """How far the scaled `quantiles` move towards the rules, [origin, lead, node, target]."""
    median = quantiles[..., windows.schema.quantiles.index(0.5)]
    shift = np.zeros_like(median)
    for name, share in zip(RULES, weights, strict=True):
        if share.any() and name in NAMES:
            rival = baseline_forecast(name, windows, origins, inputs)
            shift += share * windows.features.scaler.shorter_way(rival - median)
        elif share.any():
            shift += share * _towards_recent(quantiles, windows, origins, inputs)
    return shift


def _towards_recent(quantiles: np.ndarray, windows: Windows, origins: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The way from the median to the usual values, as the latest days and last week have moved them.

    A few weeks are too few for a network to learn what those are worth. Weather, whose level wanders, has no use for
    them, and a few days of validation could not show that.
    """
    schema, features, targets = windows.schema, windows.features, len(windows.schema.targets)
    median, means = quantiles[..., schema.quantiles.index(0.5)], inputs.usual.numpy()[:, schema.history :, 0]
    steps, earlier = last_week(windows, origins)
    anomalies = inputs.recent.numpy()[:, :, 0], earlier - windows.usual(steps)[:, :, 0]
    reach = _FARTHEST_PULL * (quantiles[..., -1] - quantiles[..., 0]) / 2
    way = sum(np.nan_to_num(means + own - median).clip(-reach, reach) for own in anomalies) / len(anomalies)
    ramp = np.minimum(np.arange(1, schema.horizon + 1) * (schema.clock.step / _FULL_PULL_AFTER), 1, dtype=np.float32)
    is_left = features.nodes.usual.drifts[:targets] | features.scaler.is_angle[:targets] | mostly_zero(windows)
    return np.asarray(way * ramp[:, None, None] * ~is_left)
