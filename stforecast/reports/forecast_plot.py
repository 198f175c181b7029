"""The picture of a coming forecast, for `predict --plot`."""

from collections.abc import Sequence
from pathlib import Path

from stforecast.data.panel import Panel
from stforecast.graphs.graph import Graph
from stforecast.inference.forecast import Forecast
from stforecast.reports.forecast import forecast_page


def plot_forecast(forecast: Forecast, panel: Panel, names: Sequence[str], out: Path) -> None:
    forecast_page(forecast, panel, Graph.without_edges(forecast.schema.nodes), None, names).save(out)
