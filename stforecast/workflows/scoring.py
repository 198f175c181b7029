"""Score a model beside the baselines, on the same origins and the same readings."""

from functools import partial
from typing import Any

import numpy as np

from stforecast.evaluation.scores import Scores
from stforecast.inference.calibration import Calibrator
from stforecast.inference.examples import Examples
from stforecast.inference.forecast import Forecast
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.windows import Windows
from stforecast.models.baselines import BASELINES
from stforecast.reports.evidence import Witness


class Scoreboard:
    def __init__(self, windows: Windows) -> None:
        self._windows, schema = windows, windows.schema
        areas = schema.grid.areas(schema.nodes) if schema.grid else None
        scores = partial(Scores, schema.horizon, schema.targets, areas=areas, angles=schema.reading.angles or ())
        self._model = scores(schema.quantiles)
        self._references = {name: scores() for name in BASELINES}

    def add(self, forecast: Forecast, truth: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
        terms = {"model": self._model.add(forecast.values, truth)}
        inputs, scaler = forecast.inputs, self._windows.statistics.scaler
        for name, baseline in BASELINES.items():
            terms[name] = self._references[name].add(scaler.restore(baseline(inputs).numpy()[..., None]), truth)
        return terms

    def summary(self) -> dict[str, Any]:
        """{target: {"model": scores, "persistence": scores, "seasonal": scores}}."""
        everyone = {"model": self._model, **self._references}
        return {
            target: {name: scores.summary(target) for name, scores in everyone.items()}
            for target in self._windows.schema.targets
        }


def score_period(
    forecaster: Forecaster,
    examples: Examples,
    period: range,
    witness: Witness | None,
    calibrator: Calibrator | None = None,
) -> dict[str, Any]:
    board = Scoreboard(examples.windows)
    for forecast in forecaster.forecast(examples.windows, examples.origins(period)):
        terms = board.add(forecast, examples.truth(forecast.steps))
        if witness and period == witness.period:
            witness.add(forecast, terms)
        if calibrator:
            calibrator.add(forecast)
    return board.summary()
