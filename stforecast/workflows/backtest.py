"""Forecast from rolling origins, and score the forecasts whose truth the model has not seen."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from stforecast.config.durations import count_steps
from stforecast.config.paths import location
from stforecast.config.question import Asked, Question
from stforecast.data.panel import Panel
from stforecast.data.sources import Source
from stforecast.data.splits import origins_within
from stforecast.errors import InputError, listing, log_notices
from stforecast.features.windows import Windows
from stforecast.inference.deployment import Deployment
from stforecast.inference.forecast import Forecast
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.paths import Paths
from stforecast.inference.scoreboard import AnswerScoreboard, Scoreboard
from stforecast.reports.evidence import Gatherer
from stforecast.reports.files import check_page
from stforecast.workflows.predict import load

if TYPE_CHECKING:
    from stforecast.reports.pages import Page

log = logging.getLogger(__name__)


class BacktestResult(NamedTuple):
    forecasts: pd.DataFrame
    scores: dict[str, Any]  # {target: {"model": scores, "persistence": scores, ...}}


def backtest(
    model: str | PathLike[str] | Forecaster,
    data: Source | Sequence[Source],
    start: object = None,
    stride: str | int = 1,
    settings: Mapping[str, Any] | None = None,
    *,
    nodes: Source | None = None,
    edges: Source | None = None,
    places: Source | None = None,
    plot: str | PathLike[str] | None = None,
    **asked: Unpack[Asked],
) -> BacktestResult:
    """Forecasts and scores from rolling origins: from `start` on, or else all that the model has not seen."""
    question, page = Question.of(asked), location(plot) if plot else None
    check_page(page, "backtest")
    forecaster, panel = Deployment(load(model), settings, nodes, edges, places).read(data)
    log_notices(panel.notices)
    rolling = Backtest(forecaster, panel, start, stride, question, with_page=bool(page))
    frames = [forecast.to_frame() for forecast in rolling.forecasts()]
    if page:
        rolling.page().write(page)
    return BacktestResult(pd.concat(frames, ignore_index=True), rolling.scores())


class Backtest:
    """A backtest that streams. Its scores add up as `forecasts` is consumed, so it never has to fit in memory."""

    def __init__(
        self,
        forecaster: Forecaster,
        panel: Panel,
        start: object,
        stride: str | int,
        question: Question | None = None,
        with_page: bool = False,
    ) -> None:
        self._forecaster, schema = forecaster, forecaster.schema
        self._windows = Windows(panel, schema, forecaster.features)
        if start is None:
            self._require_known_place(panel)
        self._origins = self._choose_origins(panel, start, count_steps("--stride", str(stride), panel.clock.step))
        if in_sample := int(self._were_seen(self._origins).sum()):
            log.warning(
                "%d of %d origins forecast times that the model was trained or validated on (up to %s). "
                "Their forecasts are written, but left out of the scores.",
                *(in_sample, len(self._origins), schema.clock.label(schema.seen_steps - 1)),
            )
        log_notices(forecaster.sensor_windows(self._windows).silence_notices(self._origins))
        self._board = Scoreboard(self._windows, forecaster.distribution)
        self._gatherer = None
        if with_page:  # which shows the times from `start` on, or else the latest
            self._gatherer = Gatherer(self._windows, self._origins, [len(panel)], keep_first=start is not None)
        self._answers: tuple[Paths, AnswerScoreboard] | None = None
        if question:
            if question.samples:
                raise InputError("A backtest gives no sample paths. Use predict with --at for those of one origin.")
            paths = Paths(self._windows, forecaster.distribution, question)
            log_notices(paths.notices)
            self._answers = paths, AnswerScoreboard(paths)

    def forecasts(self) -> Iterator[Forecast]:
        for forecast in self._forecaster.forecast(self._windows, self._origins):
            truth = self._windows.truth(forecast.steps)
            truth[self._were_seen(forecast.origins)] = np.nan
            terms = self._board.add(forecast, truth)
            if self._gatherer:
                self._gatherer.add(forecast, terms)
            observed = self._windows.decoder.observed(steps := forecast.steps)
            if self._answers:
                paths, board = self._answers
                forecast, observed = paths.answered(forecast), paths.aggregated(observed)
                board.add(forecast, self._windows.decoder.scorable(truth, steps))
            yield replace(forecast, columns={"observed": observed, **forecast.columns})

    def scores(self) -> dict[str, Any]:
        summary = self._board.summary()
        if self._answers:
            self._answers[1].amend(summary)
        return summary

    def page(self) -> "Page":
        """The page of a backtest that was made `with_page`, once all its forecasts have been taken."""
        from stforecast.reports.run import backtest_page  # Altair is slow to load

        assert self._gatherer
        unscored = int(self._were_seen(self._origins).sum())
        aggregates = bool(self._answers and self._answers[0].question.aggregates)
        return backtest_page(self._windows, self._gatherer, self.scores(), unscored, aggregates)

    def _require_known_place(self, panel: Panel) -> None:
        """Refuse undated data that lacks a node. Steps that the model has seen are known by all nodes' readings."""
        schema = self._forecaster.schema
        if schema.reading.dated or self._windows.first_step < schema.seen_steps:
            return
        if len(absent := np.flatnonzero(panel.counts()[: schema.trained_nodes, 0] == 0)):
            raise InputError(
                f"{panel.source}: without times, and without {listing(np.array(schema.nodes)[absent])}, the steps "
                "that the model was trained on cannot be recognised. Give the first origin to score with --start."
            )
        log.warning("%s: by their readings, the model has seen none of these steps, so all are scored.", panel.source)

    def _were_seen(self, origins: np.ndarray) -> np.ndarray:
        return self._windows.forecasts_any_of_first(origins, self._forecaster.schema.seen_steps)

    def _choose_origins(self, panel: Panel, start: object, stride: int) -> np.ndarray:
        history, horizon, clock = self._forecaster.schema.history, self._forecaster.schema.horizon, panel.clock
        # Future inputs may reach beyond the last reading.
        end = self._windows.last_step + 1 if panel.future else len(panel)
        origins = origins_within(range(end), history, horizon)
        if not len(origins):
            raise InputError(
                f"{panel.source}: a backtest needs {history + horizon} steps, {history} of history and {horizon} "
                f"to forecast, but there are {len(panel)}. Give more readings."
            )
        possible = f"The origins in {panel.source} run from {clock.label(origins[0])} to {clock.label(origins[-1])}."
        if start is None:
            origins = origins[~self._were_seen(origins)]
            if not len(origins):
                raise InputError(f"The model has seen all of these times. Give later readings, or --start. {possible}")
        else:
            first = np.ceil(clock.locate("--start", start) - 1e-9)
            if not origins[0] <= first <= origins[-1]:
                raise InputError(f"--start {start} is out of range. {possible}")
            origins = origins[origins >= first]
        origins = self._windows.with_input(origins[::stride])
        if not len(origins):
            raise InputError(f"{panel.source}: no origin has a reading in its history. Choose another --start.")
        return origins
