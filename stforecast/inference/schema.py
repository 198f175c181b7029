"""What a model forecasts, from what, and how fresh data is lined up with it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, PositiveInt

from stforecast.config.settings import DataSettings, ModelSettings, ReadSettings
from stforecast.data.clock import Clock
from stforecast.data.panel import Panel
from stforecast.data.readings import read_panel
from stforecast.data.tables import Source, match_ids, match_name
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)


class Schema(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    nodes: tuple[str, ...]
    targets: tuple[str, ...]
    past_inputs: tuple[str, ...]
    units: dict[str, str]
    start: str  # of the training data, ISO 8601
    zone: str | None
    step_microseconds: PositiveInt
    seen_steps: PositiveInt  # the training and validation periods
    history: PositiveInt
    horizon: PositiveInt
    quantiles: tuple[float, ...]
    reading: ReadSettings
    model: ModelSettings
    seed: int

    @property
    def variables(self) -> tuple[str, ...]:
        return self.targets + self.past_inputs

    @property
    def clock(self) -> Clock:
        start = pd.Timestamp(self.start)
        step = pd.Timedelta(self.step_microseconds, unit="us")
        return Clock(start.tz_convert(self.zone) if self.zone else start, step)

    def read(self, data: Source | Sequence[Source], reading: ReadSettings) -> Panel:
        """Fresh data on the model's own node and variable axes."""
        panel, understood = read_panel(data, DataSettings(**reading.model_dump(), targets=self.variables), self.clock)
        if understood.wide and len(self.variables) == 1:
            panel = replace(panel, variables=self.variables)
        if len(panel.nodes) == len(self.nodes) == 1 and not understood.named_nodes:
            panel = replace(panel, nodes=self.nodes)
        panel = self.align(panel)
        if (blank := np.isnan(panel.values).all(axis=(0, 1))).any():
            names = listing(np.array(self.variables)[blank])
            raise InputError(f"{panel.source}: the model needs {names}, but there is no reading of it. Fill it in.")
        return panel

    def align(self, panel: Panel) -> Panel:
        """Match by name, never by position. A node that the panel lacks is all NaN."""
        if (panel.nodes, panel.variables) == (self.nodes, self.variables):
            return self._in_same_units(panel, panel.variables)
        found = [match_name(variable, panel.variables) for variable in self.variables]
        if lacking := [variable for variable, name in zip(self.variables, found, strict=True) if name is None]:
            raise InputError(
                f"{panel.source}: the model needs {listing(lacking)}, but the data has only "
                f"{listing(panel.variables)}. Give a long table with a column for each of {listing(self.variables)}."
            )
        names = [name for name in found if name]
        positions = match_ids(self.nodes, panel.nodes)
        if (positions < 0).all():
            raise InputError(
                f"{panel.source}: none of its nodes ({listing(panel.nodes, 3)}) is one of the model's "
                f"({listing(self.nodes, 3)}). Spell the ids as in training."
            )
        if strangers := [panel.nodes[index] for index in np.setdiff1d(range(len(panel.nodes)), positions)]:
            log.warning("%s: no forecast for %s, which the model was not trained on.", panel.source, listing(strangers))
        values = panel.values.take([panel.variables.index(name) for name in names], axis=2)
        if panel.nodes != self.nodes:
            values = values.take(positions, axis=1)
            values[:, positions < 0] = np.nan
        panel = self._in_same_units(panel, names)
        coordinates = panel.coordinates if panel.nodes == self.nodes else None
        return replace(panel, values=values, nodes=self.nodes, variables=self.variables, coordinates=coordinates)

    def _in_same_units(self, panel: Panel, names: Sequence[str]) -> Panel:
        for variable, name in zip(self.variables, names, strict=True):
            given, trained = panel.units.get(name), self.units.get(variable)
            if given and trained and given.casefold() != trained.casefold():
                raise InputError(
                    f"{panel.source}: {name!r} is in {given}, but the model's is in {trained}. Convert it."
                )
        return replace(panel, units=self.units)
