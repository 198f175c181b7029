"""The Deployment: the sensors and the places that a model is asked about, which need not be those of its training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from stforecast.config.overrides import amend_reading
from stforecast.data.limits import DEFAULT_LIMITS, Limits
from stforecast.data.names import match_ids
from stforecast.data.padded import PaddedPanel
from stforecast.data.panel import Panel
from stforecast.data.selection import Tail
from stforecast.data.sources import Source
from stforecast.data.store.panel import StoredPanel
from stforecast.errors import InputError, listing
from stforecast.features.moves import move_steps
from stforecast.features.survey import Survey
from stforecast.features.windows import Windows
from stforecast.inference.extension import extended
from stforecast.inference.places import place_notices, require_kriging
from stforecast.inference.rolling import tail_of
from stforecast.interop.signals import from_signal, has_times, is_signal

if TYPE_CHECKING:
    from stforecast.inference.forecaster import Forecaster


class Deployment:
    """Reads fresh data, and gives the model for its sensors. `settings` change how it is read."""

    def __init__(
        self,
        forecaster: "Forecaster",
        settings: Mapping[str, Any] | None = None,
        nodes: Source | None = None,
        edges: Source | None = None,
        places: Source | None = None,
    ) -> None:
        self._trained, self._settings = forecaster, dict(settings or {})
        self._survey = Survey.read(nodes, edges, places, amend_reading(forecaster.schema.reading, self._settings))
        if self._survey.places:
            require_kriging(forecaster.calibration.kriging)
        self._latest: tuple[bytes, Forecaster, np.ndarray, list[str]] | None = None

    def check(self) -> None:
        """Raise now what is wrong with the tables whatever the readings."""
        schema = self._trained.schema
        if self._survey.has_tables:
            no_readings = np.empty((0, len(schema.nodes), 0), np.float32)
            self._extended(Panel(no_readings, schema.clock, schema.nodes, ()), np.arange(0))

    def read(self, data: Source | Sequence[Source]) -> tuple["Forecaster", Panel]:
        return self.matched(self.read_as_given(data))

    def read_for_one(self, data: Source | Sequence[Source], at: object) -> tuple["Forecaster", Panel]:
        """As `read`, but of large data only what the forecast at this time rests on."""
        tail = tail_of(self._trained.schema, self._trained.features, bool(self._trained.calibration.used_analogues), at)
        return self.matched(self.read_as_given(data, tail=tail))

    def read_as_given(
        self,
        data: Source | Sequence[Source],
        limits: Limits = DEFAULT_LIMITS,
        name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        tail: Tail | None = None,
    ) -> Panel:
        """The data with its own nodes. Any `settings` stand in for the deployment's."""
        schema = self._trained.schema
        if is_signal(data):
            if schema.reading.dated and not has_times(data):
                raise InputError(
                    "The model needs times, which this signal lacks. Use from_signal(signal, start, step)."
                )
            data = from_signal(data).readings
        reading = amend_reading(schema.reading, settings or self._settings)
        return schema.read_as_given(data, reading, limits, name, tail)

    def matched(self, panel: Panel, limits: Limits = DEFAULT_LIMITS) -> tuple["Forecaster", Panel]:
        """The model with the panel's new sensors and with the places, and the panel aligned with that."""
        schema = self._trained.schema
        new = np.arange(0) if schema.grid else schema.strangers(panel)
        if not (len(new) or self._survey.has_tables):
            return self._trained, schema.checked(panel)
        own = panel.period(range(1)).of_nodes(new)
        facts = None if own.facts is None else own.facts.to_dict()  # a table's repr leaves rows out
        key = repr((own.nodes, own.coordinates and own.coordinates.points.tolist(), facts)).encode()
        if not self._latest or self._latest[0] != key:  # a server gets the same sensors again and again
            self._latest = key, *self._extended(panel.period(range(1)), new)
        _, forecaster, moved, notices = self._latest
        if len(moved):
            since = self._since(panel, moved)
            forecaster = replace(forecaster, schema=forecaster.schema.model_copy(update={"moved_at": since}))
            times = listing(f"{schema.nodes[at]} {schema.clock.label(since[schema.nodes[at]])}" for at in moved)
            notices = [*notices, f"Their readings are taken to be from the new place since: {times}."]
        panel = _aligned(forecaster, panel, limits)
        return forecaster, replace(panel, notices=(*panel.notices, *notices))

    def _since(self, panel: Panel, moved: np.ndarray) -> dict[str, int]:
        """For each sensor that has ever moved, the step of the model's clock since which it is where it is."""
        schema = self._trained.schema
        windows = Windows(schema.checked(panel), schema, self._trained.features)
        steps = move_steps(windows, moved, schema.seen_steps - windows.first_step) + windows.first_step
        return schema.moved_at | {schema.nodes[at]: int(step) for at, step in zip(moved, steps, strict=True)}

    def _extended(self, panel: Panel, new: np.ndarray) -> tuple["Forecaster", np.ndarray, list[str]]:
        """The model of the network, the sensors that have moved, and what to tell."""
        model, survey = self._trained, self._survey
        changes = survey.sensor_changes(model.schema, model.graph, panel, new)
        parts = extended(model.parts, changes)
        try:
            model, notices = model.of(parts, model.backbone), changes.notices
        except InputError:
            if not len(new):
                raise
            model, moved, notices = self._extended(panel, new[:0])
            return (
                model,
                moved,
                [f"{model.schema.model.name} has weights for each node, so it takes no more.", *notices],
            )
        if survey.places:
            places = survey.place_changes(model.schema, model.graph)
            schema, features, calibration, distribution, _ = extended(parts, places)
            model = type(model)(schema, features, calibration, distribution, model.network, sensors=model)
            notices += places.notices + place_notices(schema, require_kriging(calibration.kriging))
        return model, changes.moved, notices


def _aligned(forecaster: "Forecaster", panel: Panel, limits: Limits) -> Panel:
    """The panel on the model's axes. Where it can be, it is padded, so that places take no room at each step."""
    schema, sensors = forecaster.schema, forecaster.sensors
    count = len(schema.nodes) - schema.added_places
    is_plain = not (isinstance(panel, StoredPanel) or panel.exact)
    if sensors and schema.added_places and is_plain and (match_ids(schema.nodes[count:], panel.nodes) < 0).all():
        limits.check_shape(panel.source, len(panel), count, len(schema.variables))
        panel = schema.model_copy(update={"nodes": schema.nodes[:count]}).checked(panel)
        return PaddedPanel.of(sensors.features.nodes.frozen.flagged(panel), schema.nodes)
    limits.check_shape(panel.source, len(panel), len(schema.nodes), len(schema.variables))
    return schema.checked(panel)
