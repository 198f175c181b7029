"""The FillResult: a record without gaps, and its forms as a table and as a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.data.panel import time_blocks
from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph

if TYPE_CHECKING:
    import xarray as xr

    from stforecast.reports.pages import Page

FILL_COLUMNS = ("time", "node", "variable", "value")

_FLAGS = {"flag_values": np.array([0, 1], np.int8), "flag_meanings": "as_given filled"}


@dataclass(frozen=True)
class FillResult:
    """Arrays are [time, node, variable]. A reading's band is the reading, and NaN is what could not be filled."""

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    filled: np.ndarray
    scores: pd.DataFrame  # the errors on hidden readings, by variable and length of gap
    clock: Clock
    schema: Schema  # its nodes are the sensors and then any places, and its targets are the variables
    graph: Graph
    source: str
    notices: tuple[str, ...] = ()
    run_folder: Path | None = None

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.schema.nodes

    @property
    def variables(self) -> tuple[str, ...]:
        return self.schema.targets

    @property
    def levels(self) -> tuple[float, float]:
        return self.schema.quantiles[0], self.schema.quantiles[-1]

    def to_frame(self) -> pd.DataFrame:
        """One row for each time, node and variable."""
        return pd.concat(self.frames(), ignore_index=True)

    def frames(self) -> Iterator[pd.DataFrame]:
        """The table, a block of time after another."""
        dates = self.clock.dates(np.arange(len(self.values)))
        if self.clock.calendar != "standard":  # text, for a calendar with dates such as 30 February
            spelled = [date.isoformat() for date in dates]
            dates = pd.Index(np.array(spelled, "datetime64[us]") if self.clock.calendar == "noleap" else spelled)
        for steps in time_blocks(self.values.shape):
            time, node, variable = np.indices(self.values[steps].shape, np.int32).reshape(3, -1)
            labels = (dates[steps][time], pd.Index(self.nodes)[node], pd.Index(self.variables)[variable])
            numbers = {name or "value": own[steps].ravel() for name, own in self._columns().items()}
            yield pd.DataFrame(dict(zip(FILL_COLUMNS, labels, strict=False)) | numbers, copy=False)

    def to_dataset(self) -> "xr.Dataset":
        """A CF dataset, over stations or on the grid that the data had. Zoned times are given in UTC."""
        from stforecast.inference.cf_dataset import Column, dataset_of, savable  # tables do without xarray

        *numbers, filled = (Column(name, values, ("time",)) for name, values in self._columns().items())
        filled = filled._replace(values=filled.values.astype(np.int8), attributes=_FLAGS, empty=np.int8(0))
        when = {"time": savable(self.clock.dates(np.arange(len(self.values))))}
        return dataset_of([*numbers, filled], self.schema, when, self.clock.zone)

    def plot(self) -> "Page":
        """The page of what was filled. A notebook shows it, and its `save` writes it."""
        from stforecast.reports.filling import fill_page  # Altair is slow to load

        return fill_page(self)

    def _columns(self) -> dict[str, np.ndarray]:
        low, high = self.levels
        return {"": self.values, f"q{low}": self.lower, f"q{high}": self.upper, "filled": self.filled}
