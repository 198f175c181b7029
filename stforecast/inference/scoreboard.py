"""The Scoreboard: a model's scores beside those of the baselines, on the same origins and the same readings."""

from functools import partial
from typing import Any

import numpy as np

from stforecast.evaluation.scores import Scores
from stforecast.features.windows import Windows
from stforecast.inference.forecast import Forecast
from stforecast.models.baselines import BASELINES


class Scoreboard:
    def __init__(self, windows: Windows) -> None:
        self._windows, schema = windows, windows.schema
        areas = schema.grid.areas(schema.nodes) if schema.grid else None
        scores = partial(Scores, schema.horizon, schema.targets, areas=areas, angles=schema.reading.angles or ())
        self._model = scores(schema.quantiles)
        self._references = {name: scores() for name in BASELINES}

    def add(self, forecast: Forecast, truth: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
        terms = {"model": self._model.add(forecast.values, truth)}
        inputs, scaler = forecast.inputs, self._windows.features.scaler
        for name, baseline in BASELINES.items():
            terms[name] = self._references[name].add(scaler.restore(baseline(inputs).numpy()[..., None]), truth)
        return terms

    def summary(self) -> dict[str, Any]:
        """The scores, as {target: {"model": scores, "persistence": scores, "seasonal": scores}}."""
        everyone = {"model": self._model, **self._references}
        return {
            target: {name: scores.summary(target) for name, scores in everyone.items()}
            for target in self._windows.schema.targets
        }
