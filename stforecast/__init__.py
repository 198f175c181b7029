"""Forecast sensor networks with graph convolutional recurrent networks."""

from typing import TYPE_CHECKING, Any

from stforecast.errors import ForecastError, InputError
from stforecast.imports import import_quickly

if TYPE_CHECKING:
    from stforecast.inference.forecaster import Forecaster as Forecaster
    from stforecast.workflows.backtest import backtest as backtest
    from stforecast.workflows.compare import compare as compare
    from stforecast.workflows.fill import fill as fill
    from stforecast.workflows.inspect import inspect as inspect
    from stforecast.workflows.monitor import monitor as monitor
    from stforecast.workflows.predict import load as load
    from stforecast.workflows.predict import predict as predict
    from stforecast.workflows.report import report as report
    from stforecast.workflows.train import train as train
    from stforecast.workflows.tune import tune as tune
    from stforecast.workflows.update import update as update

# Imported on first use, so that the command line answers before torch has loaded.
_HOMES = {
    "Forecaster": "inference.forecaster",
    "backtest": "workflows.backtest",
    "compare": "workflows.compare",
    "fill": "workflows.fill",
    "inspect": "workflows.inspect",
    "load": "workflows.predict",
    "monitor": "workflows.monitor",
    "predict": "workflows.predict",
    "report": "workflows.report",
    "train": "workflows.train",
    "tune": "workflows.tune",
    "update": "workflows.update",
}
__all__ = ["ForecastError", "InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stforecast' has no attribute {name!r}")
    return getattr(import_quickly(f"stforecast.{_HOMES[name]}"), name)
