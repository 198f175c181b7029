"""The Scoreboard: a model's scores beside those of the baselines, on the same origins and the same readings."""

from functools import partial
from typing import Any

import numpy as np

from stforecast.evaluation.scores import Scores
from stforecast.features.windows import Windows
from stforecast.inference.baselines import baseline_forecast, baselines_of
from stforecast.inference.forecast import Forecast


class Scoreboard:
    def __init__(self, windows: Windows) -> None:
        self._windows, schema = windows, windows.schema
        areas = schema.grid.areas(schema.nodes) if schema.grid else None
        scores = partial(Scores, schema.horizon, schema.targets, areas=areas, angles=schema.reading.angles or ())
        self._model = scores(schema.quantiles)
        self._names = baselines_of(windows)
        self._baselines = {name: scores() for names in self._names.values() for name in names}

    def add(self, forecast: Forecast, truth: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
        windows, decoder = self._windows, self._windows.decoder
        truth = decoder.scorable(truth, forecast.steps)
        # A total that has never been read has no forecast, and nothing that can be scored.
        known = np.nan_to_num if windows.panel.exact else np.asarray
        terms = {"model": self._model.add(known(forecast.values), truth)}
        for name, scores in self._baselines.items():
            scaled = baseline_forecast(name, windows, forecast.origins, forecast.inputs)
            values = decoder.forecasts(windows.features.scaler.restore(scaled[..., None]), forecast.origins)
            terms[name] = scores.add(known(values), truth)
        return terms

    def summary(self) -> dict[str, Any]:
        """The scores, as {target: {"model": scores, "persistence": scores, ...}}."""
        by_name = {"model": self._model, **self._baselines}
        return {
            target: {name: by_name[name].summary(target) for name in ("model", *names)}
            for target, names in self._names.items()
        }
