"""Forecasts, and their form as a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.features.schema import Schema
from stforecast.inference.status import Status
from stforecast.models.batch import Inputs


@dataclass(frozen=True)
class Forecast:
    """The forecasts from some origins. After a Question, a lead may be a window, and a node a group."""

    values: np.ndarray  # [origin, lead, node, target, quantile], in the data's units
    status: np.ndarray  # [origin, lead, node, target]: each one's Status
    origins: np.ndarray  # steps of the clock
    clock: Clock
    schema: Schema
    inputs: Inputs
    raw: np.ndarray  # the scaled quantiles before calibration
    encoded: np.ndarray  # the calibrated ones of each step and node, with a running total's as increments
    notices: tuple[str, ...] = ()  # of what the user should know, such as which sensors are absent
    span: int = 1  # the steps that each lead stands for
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # further ones, each [origin, lead, node, target]
    ordered: np.ndarray | None = None  # equally likely values in place of the quantiles, for windows and groups
    paths: np.ndarray | None = None  # [origin, lead, node, target, sample]

    @property
    def leads(self) -> np.ndarray:
        return self.span * np.arange(1, self.values.shape[1] + 1)

    @property
    def steps(self) -> np.ndarray:
        """The steps forecast for, [origin, lead]."""
        return self.origins[:, None] + self.leads

    def answered(self, truth: np.ndarray) -> np.ndarray:
        """The `truth` that has a forecast to be scored against. A total that has not been read yet has none."""
        return np.where(np.isnan(self.values[..., 0]), np.nan, truth)

    def to_frame(self) -> pd.DataFrame:
        """One row for each origin, lead, node and variable. With paths, each has such rows, and is their `forecast`."""
        origin, lead, node, target = np.indices(self.values.shape[:4], np.int32).reshape(4, -1)
        columns = {
            "origin": self._dates(self.origins)[origin],
            "lead": self.leads[lead],
            "time": self._dates(self.steps.ravel())[origin * len(self.leads) + lead],
            "node": pd.Index(self.schema.nodes)[node],
            "variable": pd.Index(self.schema.targets)[target],
        }
        quantiles = {band or "forecast": values.ravel() for band, values in self.by_quantile().items()}
        status = {"status": pd.Index(list(Status.__members__))[self.status.ravel()]}
        further = {name: values.ravel() for name, values in self.columns.items()}
        table = pd.DataFrame(columns | quantiles | status | further, copy=False)
        if self.paths is None:
            return table
        sample, row = np.indices((self.paths.shape[-1], len(table))).reshape(2, -1)
        paths = np.moveaxis(self.paths, -1, 0).ravel()
        return table.take(row).reset_index(drop=True).assign(forecast=paths, sample=sample)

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
