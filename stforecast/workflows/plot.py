"""The pages that a model gives a notebook."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from stforecast.config.question import Asked, Question
from stforecast.data.panel import Panel
from stforecast.data.sources import Source
from stforecast.errors import InputError, log_notices
from stforecast.features.windows import Windows
from stforecast.inference.deployment import Deployment
from stforecast.inference.forecast import Forecast
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.paths import Paths
from stforecast.inference.places import place_notices, require_kriging
from stforecast.reports.forecast import forecast_page
from stforecast.reports.pages import Page


def plot(
    forecaster: Forecaster,
    data: Source | Sequence[Source] | None = None,
    at: object = None,
    settings: Mapping[str, Any] | None = None,
    *,
    node: object = None,
    nodes: Source | None = None,
    edges: Source | None = None,
    places: Source | None = None,
    **asked: Unpack[Asked],
) -> Page:
    """The page of the forecast from `data`, which opens on `node`. Without data, the report of the model's run."""
    if data is None:
        from stforecast.workflows.report import report_page  # a forecast does without what reads a run

        if asked or any(option is not None for option in (at, settings, node, nodes, edges, places)):
            raise InputError("These options are for a forecast. Give the readings too, like model.plot(readings, ...).")
        if not forecaster.run_folder:
            raise InputError("This model comes without its run, so it has no report. Use model.plot(readings).")
        return report_page(forecaster.run_folder)
    question = Question.of(asked)
    forecaster, panel = Deployment(forecaster, settings, nodes, edges, places).read(data)
    forecast = forecaster.forecast_at(panel, at, "at", question)
    log_notices([*panel.notices, *forecast.notices])
    named = node if isinstance(node, list | tuple) else [] if node is None else [node]
    return page_of(forecaster, forecast, panel, list(map(str, named)), question)


def page_of(forecaster: Forecaster, forecast: Forecast, panel: Panel, names: Sequence[str], question: Question) -> Page:
    """The page of the forecast that answers the `question`."""
    windows = Windows(panel, forecaster.schema, forecaster.features)
    paths = Paths(windows, forecaster.distribution, question) if question.aggregates else None
    notices = [*paths.notices] if paths else []
    if forecaster.schema.added_places and not question.by:
        notices += place_notices(forecaster.schema, require_kriging(forecaster.calibration.kriging))
    return forecast_page(forecast, windows, paths, names, notices)
