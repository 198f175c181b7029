"""Blending: a node that clearly lost to a baseline on validation moves towards it."""

import numpy as np

from stforecast.features.windows import Windows
from stforecast.inference.baselines import NAMES, baseline_forecast, baselines_of
from stforecast.inference.forecast import Forecast
from stforecast.models.batch import Inputs

_PARTS, _PARTS_TO_LOSE = 8, 0.8  # of the validation period; and the share of them in which the model must have lost
_CLEAR_LOSS = 1.1
_FEWEST_HORIZONS = 8  # in the period. With fewer, its parts would share their readings


class BlendFitter:
    """Sums the errors of the model and of the baselines in each part of a period."""

    def __init__(self, windows: Windows, origins: np.ndarray) -> None:
        self._windows, self._origins, schema = windows, origins, windows.schema
        self._names = [name for name in NAMES if any(name in own for own in baselines_of(windows).values())]
        self._errors = np.zeros((1 + len(self._names), _PARTS, len(schema.nodes), len(schema.targets)))

    def add(self, forecast: Forecast) -> None:
        windows, scaler = self._windows, self._windows.features.scaler
        truth = scaler.scale(windows.truth(forecast.steps))
        medians = [forecast.raw[..., windows.schema.quantiles.index(0.5)]]
        medians += [baseline_forecast(name, windows, forecast.origins, forecast.inputs) for name in self._names]
        parts = np.searchsorted(self._origins, forecast.origins) * _PARTS // len(self._origins)
        for errors, median in zip(self._errors, medians, strict=True):
            np.add.at(errors, parts, np.nansum(abs(scaler.shorter_way(truth - median)), axis=1))

    def shares(self) -> np.ndarray:
        """Each baseline's share [NAMES, node, target]. It rises with the model's loss, if that is clear."""
        model, best = self._errors[0], self._errors[1:].sum(axis=1).argmin(axis=0)
        rival = np.take_along_axis(self._errors[1:], best[None, None], axis=0)[0]
        lost, scored = (model > rival).sum(axis=0), (model != rival).sum(axis=0)
        is_clear = (model.sum(axis=0) > _CLEAR_LOSS * rival.sum(axis=0)) & (lost >= _PARTS_TO_LOSE * scored)
        is_clear &= (scored > _PARTS / 2) & (len(self._origins) >= _FEWEST_HORIZONS * self._windows.schema.horizon)
        share = is_clear * (1 - np.square(rival.sum(axis=0) / np.where(is_clear, model.sum(axis=0), np.inf)))
        return np.array([share * (np.array(self._names)[best] == name) for name in NAMES], np.float32)


def blend_shift(
    shares: np.ndarray, median: np.ndarray, windows: Windows, origins: np.ndarray, inputs: Inputs
) -> np.ndarray:
    """How far the scaled `median` [origin, lead, node, target] moves towards the baselines."""
    shift = np.zeros_like(median)
    for name, share in zip(NAMES, shares, strict=True):
        if share.any():
            rival = baseline_forecast(name, windows, origins, inputs)
            shift += share * windows.features.scaler.shorter_way(rival - median)
    return shift
