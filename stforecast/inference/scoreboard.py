"""The Scoreboard: a model's scores beside those of the baselines, on the same origins and the same readings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stforecast.evaluation.probabilistic import CRPS_VALUES, EventScores, chance
from stforecast.evaluation.scores import Scores
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.baselines import baseline_forecast, baselines_of
from stforecast.inference.distribution import Distribution
from stforecast.inference.forecast import Forecast
from stforecast.inference.paths import Paths

_HOURS = 24


class Scoreboard:
    """The running scores of a model's forecasts, and of the baselines on the same readings."""

    def __init__(self, windows: Windows, distribution: Distribution) -> None:
        self._windows, self._distribution, schema = windows, distribution, windows.schema
        self._model, self._names = _scores_for(schema, schema.quantiles), baselines_of(windows)
        self._baselines = {name: _scores_for(schema) for names in self._names.values() for name in names}
        self._by_hour = np.zeros((2, _HOURS, len(schema.targets)))  # readings in the band, and all
        # Where most readings are 0, the MAE says little, and what matters is whether there is any.
        mostly_zero = [index for index, target in enumerate(schema.targets) if "zero" in self._names[target]]
        self._any = {index: EventScores("above", 0) for index in mostly_zero if not windows.decoder.has_totals}

    def add(self, forecast: Forecast, truth: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
        """Score a forecast, and return what each reading added to the scores of the model and of each baseline."""
        windows, decoder = self._windows, self._windows.decoder
        truth = forecast.answered(decoder.scorable(truth, forecast.steps))
        known = np.nan_to_num if windows.panel.exact else np.asarray
        ordered = self._distribution.values(windows, forecast.encoded, CRPS_VALUES)
        ordered = known(decoder.ordered(ordered, forecast.encoded, forecast.values))
        own = self._model.add(known(forecast.values), truth, ordered)
        for index, event in self._any.items():
            event.add(chance(ordered[..., index, :], "above", 0), truth[..., index], forecast.values[..., index, :])
        if "covered" in own:
            slots = windows.features.calendar.slots
            hours = windows.slots[forecast.steps] % slots * _HOURS // slots
            for totals, name in zip(self._by_hour, ("covered", "weight"), strict=True):
                np.add.at(totals, hours, own[name].sum(axis=2))
        terms = {"model": own}
        for name, scores in self._baselines.items():
            scaled = baseline_forecast(name, windows, forecast.origins, forecast.inputs)
            values = decoder.forecasts(windows.features.scaler.restore(scaled[..., None]), forecast.origins)
            terms[name] = scores.add(known(values), truth)
        return terms

    def summary(self) -> dict[str, Any]:
        """The scores, as {target: {"model": scores, "persistence": scores, ...}}."""
        summary = {}
        for index, (target, names) in enumerate(self._names.items()):
            own = self._model.summary(target)
            if "coverage" in own and self._windows.features.calendar.slots > 1:
                hours = enumerate(self._by_hour[..., index].T.tolist())
                own["coverage_by_hour"] = {f"{hour:02}:00": held / count for hour, (held, count) in hours if count}
            if index in self._any:
                own["events"] = {"p_above_0": self._any[index].summary()}
            summary[target] = {"model": own} | {name: self._baselines[name].summary(target) for name in names}
        return summary


class AnswerScoreboard:
    """The scores of what a Question asked for: of its chances, and of its windows and groups."""

    def __init__(self, paths: Paths) -> None:
        self._paths, schema, question = paths, paths.schema, paths.question
        self._scores = _scores_for(schema, schema.quantiles, paths.span) if question.aggregates else None
        self._events = {
            target: {f"p_{side}_{number}": EventScores(side, float(number)) for side, number in question.events}
            for target in schema.targets
            if target not in (schema.reading.angles or ())
        }

    def add(self, answer: Forecast, truth: np.ndarray) -> None:
        """`truth` is of single steps and nodes. A window or a group that lacks a reading is not scored."""
        truth = answer.answered(self._paths.aggregated(truth))
        if self._scores:
            assert answer.ordered is not None
            self._scores.add(np.nan_to_num(answer.values), truth, np.nan_to_num(answer.ordered))
        for index, target in enumerate(answer.schema.targets):
            for name, event in self._events.get(target, {}).items():
                event.add(answer.columns[name][..., index], truth[..., index], answer.values[..., index, :])

    def amend(self, summary: dict[str, Any]) -> None:
        """Add these scores to the model's in a Scoreboard's summary: as `events`, or with them as `aggregates`."""
        for target, events in self._events.items():
            own = summary[target]["model"]
            if self._scores:
                own = own.setdefault("aggregates", self._scores.summary(target))
            if events:
                own.setdefault("events", {}).update({name: event.summary() for name, event in events.items()})


def _scores_for(schema: Schema, quantiles: Sequence[float] = (0.5,), span: int = 1) -> Scores:
    areas = schema.grid.areas(schema.nodes) if schema.grid else None
    return Scores(schema.horizon // span, schema.targets, quantiles, areas, schema.reading.angles or ())
