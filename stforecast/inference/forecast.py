"""Forecasts, and their form as a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.features.schema import Schema
from stforecast.inference.status import Status
from stforecast.models.batch import Inputs


@dataclass(frozen=True)
class Forecast:
    values: np.ndarray  # [origin, lead, node, target, quantile], in the data's units
    status: np.ndarray  # [origin, lead, node, target]: each one's Status
    origins: np.ndarray  # steps of the clock
    clock: Clock
    schema: Schema
    inputs: Inputs
    raw: np.ndarray  # the scaled quantiles before calibration
    notices: tuple[str, ...] = ()  # of what the user should know, such as which sensors are absent

    @property
    def steps(self) -> np.ndarray:
        """The steps forecast for, [origin, lead]."""
        return self.origins[:, None] + np.arange(1, self.schema.horizon + 1)

    def to_frame(self) -> pd.DataFrame:
        """One row for each origin, lead, node and variable."""
        origin, lead, node, target = np.indices(self.values.shape[:4], np.int32).reshape(4, -1)
        columns = {
            "origin": self._dates(self.origins)[origin],
            "lead": lead + np.int64(1),
            "time": self._dates(self.steps.ravel())[origin * self.schema.horizon + lead],
            "node": pd.Index(self.schema.nodes)[node],
            "variable": pd.Index(self.schema.targets)[target],
        }
        quantiles = {band or "forecast": values.ravel() for band, values in self.by_quantile().items()}
        status = {"status": pd.Index(list(Status.__members__))[self.status.ravel()]}
        return pd.DataFrame(columns | quantiles | status, copy=False)

    def by_quantile(self) -> dict[str, np.ndarray]:
        """The median, under no name, and then the others, under names like `q0.05`."""
        by_name = {f"q{level}": self.values[..., index] for index, level in enumerate(self.schema.quantiles)}
        return {"": by_name.pop("q0.5"), **by_name}

    def _dates(self, steps: np.ndarray) -> pd.Index:
        """Text for a calendar with dates such as 30 February."""
        dates = self.clock.dates(steps)
        if self.clock.calendar == "standard":
            return dates
        spelled = [date.isoformat() for date in dates]
        return pd.Index(np.array(spelled, "datetime64[us]") if self.clock.calendar == "noleap" else spelled)
