"""What a model forecasts, from what, and how fresh data is lined up with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, PositiveInt

from stforecast.config.overrides import reading_of
from stforecast.config.settings import DataSettings, GraphSettings, ModelSettings, ReadSettings, Settings
from stforecast.data.clock import Clock
from stforecast.data.grid import Grid, Level
from stforecast.data.limits import DEFAULT_LIMITS, Limits
from stforecast.data.names import match_ids, match_name, same_unit
from stforecast.data.panel import Panel
from stforecast.data.readings import Trained, gist, read_panel
from stforecast.data.selection import Tail
from stforecast.data.sources import Source
from stforecast.data.variables import Variable
from stforecast.data.zones import utc_offsets
from stforecast.errors import InputError, listing
from stforecast.features.groups import Groups, groups_of
from stforecast.features.node_names import names_of
from stforecast.features.undated import place_among, step_digests


def listed_points(points: np.ndarray) -> tuple[tuple[float | None, ...], ...]:
    """Coordinates [node, 2] as a Schema holds them."""
    return () if np.isnan(points).all() else tuple(map(tuple, np.where(np.isnan(points), None, points).tolist()))  # type: ignore[call-overload]


class Schema(BaseModel):
    """A model's nodes, variables, clock, window lengths and settings."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    nodes: tuple[str, ...]
    targets: tuple[str, ...]
    past_inputs: tuple[str, ...]
    future_inputs: tuple[str, ...]
    descriptions: dict[str, Variable]
    noticed: tuple[str, ...]  # the gist of each notice on reading the training data
    levels: dict[str, Level]
    grid: Grid | None
    places: tuple[tuple[float | None, float | None], ...]  # of stations, where they are known
    geographic: bool
    groups: Groups = {}
    names: dict[str, str] = {}  # by id, for the nodes that the node table names
    start: str  # of the training data, ISO 8601
    zone: str | None
    calendar: str
    step_microseconds: PositiveInt
    seen_steps: PositiveInt  # the training and validation periods
    seen_digests: str  # of those steps' first target, where the times are made up
    digested_nodes: int | None = None  # the first nodes, which those digests are of, once there are more
    history: PositiveInt
    horizon: PositiveInt
    quantiles: tuple[float, ...]
    reading: ReadSettings
    model: ModelSettings
    graph: GraphSettings = GraphSettings()
    seed: int
    moved_at: dict[str, int] = {}  # for a sensor that has moved: the step since which it is where it is
    # These three are of a model that has been extended for one forecast.
    trained_nodes: int | None = None  # the first of the nodes
    added_places: int = 0  # the last of them
    unlisted: tuple[str, ...] = ()  # new ids that no node table has, which may be misspelled or no sensor at all

    @classmethod
    def of(
        cls, panel: Panel, targets: tuple[str, ...], past_inputs: tuple[str, ...], settings: Settings, **own: Any
    ) -> Self:
        """The schema of a panel's axes and of the settings, but for the fields that are its `own`."""
        future_inputs = tuple(name for name in panel.future if name in panel.variables)
        stations = None if panel.grid else panel.coordinates
        fields: dict[str, Any] = {
            "nodes": panel.nodes,
            "descriptions": {name: panel.descriptions[name] for name in targets + past_inputs + future_inputs},
            "noticed": tuple(gist(notice, panel.source) for notice in panel.notices),
            "levels": {name: level for name, level in panel.levels.items() if name in targets},
            "grid": panel.grid,
            "places": listed_points(stations.points) if stations else (),
            "geographic": bool(stations and stations.geographic),
            "groups": groups_of(panel.facts),
            "names": names_of(panel.nodes, panel.facts),
            "start": panel.clock.start.isoformat(),
            "zone": panel.clock.zone,
            "calendar": panel.clock.calendar,
            "step_microseconds": panel.clock.step // pd.Timedelta(microseconds=1),
            "quantiles": settings.forecast.quantiles,
            "reading": reading_of(settings),
            "model": settings.model,
            "graph": settings.graph,
            "seed": settings.train.seed,
        }
        return cls(targets=targets, past_inputs=past_inputs, future_inputs=future_inputs, **fields | own)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.targets + self.past_inputs + self.future_inputs

    @property
    def units(self) -> dict[str, str]:
        return {name: variable.unit for name, variable in self.descriptions.items() if variable.unit}

    @property
    def points(self) -> np.ndarray:
        """The coordinates [node, 2] of stations or cells, or NaN."""
        if not self.grid:
            return np.array(self.places, float) if self.places else np.full((len(self.nodes), 2), np.nan)
        points, cells = np.empty((len(self.nodes), 2)), self.grid.cells(self.nodes)
        points[cells[cells >= 0]] = self.grid.points()[cells >= 0]
        return points

    @property
    def is_in_degrees(self) -> bool:
        return self.grid.degrees is not None if self.grid else self.geographic

    @property
    def clock(self) -> Clock:
        start = pd.Timestamp(self.start).as_unit("us")
        step = pd.Timedelta(np.timedelta64(self.step_microseconds, "us"))
        return Clock(start.tz_convert(self.zone) if self.zone else start, step, self.calendar)

    @property
    def learnt_until(self) -> str | None:
        """The last time of the training and validation periods, in ISO 8601. None where the times are made up."""
        return self.clock.label(self.seen_steps - 1) if self.reading.dated else None

    def first_step(self, panel: Panel) -> int:
        """Where an aligned panel starts, on the model's clock."""
        if not self.reading.dated:
            return place_among(self.seen_digests, self.digests_of(panel))
        return round(float(self.clock.positions(panel.clock.times(np.array([0])))[0]))

    def digests_of(self, panel: Panel) -> str:
        """The digests of an aligned panel's steps, like `seen_digests`."""
        count = self.digested_nodes or self.trained_nodes
        return step_digests(panel.of_nodes(np.arange(count)) if count else panel, self.targets[0])

    def local_times(self, clock: Clock, steps: np.ndarray) -> pd.DatetimeIndex:
        """The wall clock that the model's calendar inputs follow, whichever zone fresh data is spelled in."""
        times = clock.local_times(steps)
        if self.zone is None:
            return times
        # Training saw one offset, and fresh data is an hour from it: the clocks have changed since.
        offset = self.clock.start.utcoffset()
        if offset and "/" not in self.zone and clock.zone != "UTC":
            shifts = abs(utc_offsets(times) - offset)
            if shifts.isin(pd.to_timedelta([0, 1], "h")).all():
                return times
        return times.tz_convert(self.zone)

    def read(self, data: Source | Sequence[Source], reading: ReadSettings) -> Panel:
        """Fresh data on the model's own node and variable axes."""
        return self.checked(self.read_as_given(data, reading))

    def read_as_given(
        self,
        data: Source | Sequence[Source],
        reading: ReadSettings,
        limits: Limits = DEFAULT_LIMITS,
        name: str | None = None,
        tail: Tail | None = None,
    ) -> Panel:
        """Fresh data on the model's clock, with its own nodes and variables."""
        settings = DataSettings(**reading.model_dump(), targets=self.targets + self.past_inputs)
        trained = Trained(self.clock, self.descriptions, self.noticed, self.nodes)
        panel, detected = read_panel(data, settings, trained, limits, name, tail=tail)
        is_the_one = len(panel.nodes) == len(self.nodes) == 1 and not detected.named_nodes
        return replace(panel, nodes=self.nodes) if is_the_one else panel

    def strangers(self, panel: Panel) -> np.ndarray:
        """The positions of the panel's nodes that have a reading of a target, and are not the model's."""
        if panel.nodes == self.nodes:
            return np.arange(0)
        strangers = np.setdiff1d(range(len(panel.nodes)), self._positions(panel))
        is_target = [match_name(name, self.targets) is not None for name in panel.variables]
        return strangers[panel.counts()[strangers][:, is_target].any(axis=1)] if len(strangers) else strangers

    def checked(self, panel: Panel) -> Panel:
        """The aligned panel, if it has what a forecast needs."""
        panel = self.align(panel)
        for step in set(self.moved_at.values()):  # earlier readings are of another place
            moved = np.array([self.nodes.index(node) for node, own in self.moved_at.items() if own == step])
            panel = panel.without_readings(range(step - self.first_step(panel)), moved).encoded()
        # The network does without a dead channel, but not without all that it forecasts, nor what lies ahead.
        empty = set(np.array(self.variables)[~panel.counts().any(axis=0)])
        needed = self.targets * empty.issuperset(self.targets) + self.future_inputs
        if lacking := [name for name in needed if name in empty]:
            raise InputError(
                f"{panel.source}: the model needs {listing(lacking)}, but there is no reading of it. Fill it in."
            )
        return panel

    def align(self, panel: Panel) -> Panel:
        """The panel on the model's axes, matched by name and never by position, and encoded for its network."""
        found = [match_name(variable, panel.variables) for variable in self.variables]
        if lacking := [variable for variable, name in zip(self.variables, found, strict=True) if name is None]:
            raise InputError(
                f"{panel.source}: the model needs {listing(lacking)}, but the data has only "
                f"{listing(panel.variables)}. Give a column or a file for each of {listing(self.variables)}."
                " That of a dead channel may be empty."
            )
        names = [name for name in found if name]
        if len(strangers := self.strangers(panel)):
            unknown = listing(panel.nodes[index] for index in strangers)
            notice = f"{panel.source}: no forecast for {unknown}, which the model was not trained on."
            panel = replace(panel, notices=(*panel.notices, notice))
        self._require_same_units(panel, names)
        panel = panel.of_variables(names)
        panel = panel if panel.nodes == self.nodes else panel.reindexed(self.nodes, self._positions(panel))
        exact = {own: panel.exact[name] for own, name in zip(self.variables, names, strict=True) if name in panel.exact}
        return replace(
            panel, variables=self.variables, descriptions=self.descriptions, exact=exact, future=self.future_inputs
        ).encoded()

    def _positions(self, panel: Panel) -> np.ndarray:
        """Where each of the model's nodes is in the panel, or -1."""
        if ((positions := match_ids(self.nodes, panel.nodes)) < 0).all():
            raise InputError(
                f"{panel.source}: none of its nodes ({listing(panel.nodes, 3)}) is one of the model's "
                f"({listing(self.nodes, 3)}). Spell the ids as in training."
            )
        return positions

    def _require_same_units(self, panel: Panel, names: Sequence[str]) -> None:
        for variable, name in zip(self.variables, names, strict=True):
            given, trained = panel.descriptions[name].unit, self.descriptions[variable].unit
            if given and trained and not same_unit(given, trained):
                raise InputError(
                    f"{panel.source}: {name!r} is in {given}, but the model's is in {trained}. Convert it."
                )
