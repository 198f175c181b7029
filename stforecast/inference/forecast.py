"""Forecasts, and the labelled forms that users get them in."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.inference.schema import Schema

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Forecast:
    values: np.ndarray  # [origin, lead, node, target, quantile], in the data's units
    origins: np.ndarray  # steps of the clock
    clock: Clock
    schema: Schema

    @property
    def steps(self) -> np.ndarray:
        """[origin, lead]: the steps forecast for."""
        return self.origins[:, None] + np.arange(1, self.schema.horizon + 1)

    def to_frame(self) -> pd.DataFrame:
        """One row for each origin, lead, node and variable."""
        origin, lead, node, target = np.indices(self.values.shape[:4], np.int32).reshape(4, -1)
        median, bands = self._median_and_bands()
        columns = {
            "origin": self.clock.times(self.origins)[origin],
            "lead": lead + np.int64(1),
            "time": self.clock.times(self.steps.ravel())[origin * self.schema.horizon + lead],
            "node": pd.Index(self.schema.nodes)[node],
            "variable": pd.Index(self.schema.targets)[target],
            "forecast": median.ravel(),
        }
        return pd.DataFrame(columns | {name: band.ravel() for name, band in bands.items()}, copy=False)

    def to_dataset(self) -> "xr.Dataset":
        """The first origin, over time and node. Zoned times are given in UTC, which xarray can save."""
        import xarray as xr  # the command line does without it

        times = self.clock.times(np.append(self.origins[0], self.steps[0]))
        times = times if times.tz is None else times.tz_convert(None)
        median, bands = self._median_and_bands()
        arrays = {}
        for index, target in enumerate(self.schema.targets):
            units = {"units": self.schema.units[target]} if target in self.schema.units else {}
            for name, values in {target: median, **{f"{target}_{name}": band for name, band in bands.items()}}.items():
                arrays[name] = (("time", "node"), values[0, :, :, index], units)
        lead = ("time", np.arange(1, len(times)))
        coordinates = {"time": times[1:], "node": list(self.schema.nodes), "lead": lead, "origin": times[0]}
        # A variable may share a coordinate's name: lead is a metal too.
        coordinates = {name: values for name, values in coordinates.items() if name not in arrays}
        return xr.Dataset(arrays, coordinates, {"timezone": self.clock.zone} if self.clock.zone else {})

    def _median_and_bands(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        by_name = {f"q{level}": self.values[..., index] for index, level in enumerate(self.schema.quantiles)}
        return by_name.pop("q0.5"), by_name
