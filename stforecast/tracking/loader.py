"""The entry point of a logged model. It is copied beside `stforecast.zip`, so it imports nothing of ours at first."""

import sys
from pathlib import Path
from typing import Any

ARCHIVE = "stforecast.zip"


class TableModel:
    """A Forecaster behind MLflow's pyfunc interface: a long table of readings in, a table of forecasts out."""

    def __init__(self, folder: Path) -> None:
        from stforecast.inference.forecaster import Forecaster

        self._forecaster = Forecaster.load(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        from mlflow.exceptions import MlflowException

        from stforecast.errors import InputError, log_notices
        from stforecast.inference.answering import plain_table, reading_for
        from stforecast.inference.deployment import Deployment

        try:
            forecaster, panel = Deployment(self._forecaster, reading_for(model_input)).read(model_input)
            forecast = forecaster.forecast_at(panel, (params or {}).get("at") or None, "at")
        except InputError as error:  # so that MLflow's server answers 400 with the cause
            raise MlflowException.invalid_parameter_value(str(error)) from error
        log_notices([*panel.notices, *forecast.notices])
        return plain_table(forecast)

    def get_raw_model(self) -> Any:
        return self._forecaster


def _load_pyfunc(data_path: str) -> TableModel:
    """The model, loaded with the code that was logged beside it unless a stforecast is imported already."""
    if "stforecast" not in sys.modules:
        sys.path.insert(0, str(Path(data_path).parent.parent / "code" / ARCHIVE))
    return TableModel(Path(data_path))
