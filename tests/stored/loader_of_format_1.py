"""The entry point of a logged model. It is copied beside `stforecast.zip`, so it imports nothing of ours at first."""

import sys
from pathlib import Path
from typing import Any

ARCHIVE = "stforecast.zip"


class TableModel:
    def __init__(self, folder: Path) -> None:
        from stforecast.inference.forecaster import Forecaster

        self._forecaster = Forecaster.load(folder)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        from mlflow.exceptions import MlflowException

        from stforecast.errors import InputError
        from stforecast.inference.answering import plain_table, reading_for

        try:
            panel = self._forecaster.read(model_input, reading_for(model_input))
            return plain_table(self._forecaster.forecast_at(panel, (params or {}).get("at") or None))
        except InputError as error:  # so that MLflow's server answers 400 with the cause
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def get_raw_model(self) -> Any:
        return self._forecaster


def _load_pyfunc(data_path: str) -> TableModel:
    """A stforecast that is imported already is used as it is."""
    if "stforecast" not in sys.modules:
        sys.path.insert(0, str(Path(data_path).parent.parent / "code" / ARCHIVE))
    return TableModel(Path(data_path))
