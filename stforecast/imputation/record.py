"""The Record: a panel as it is laid out for filling, with all that does not depend on which readings are hidden."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from stforecast.config.settings import Settings
from stforecast.data.frozen import FrozenRule
from stforecast.data.panel import Flag, Panel
from stforecast.data.sensor_data import SensorData, without_empty_cells
from stforecast.errors import InputError, listing
from stforecast.features.calendar import Calendar
from stforecast.features.fitted import fit_shared
from stforecast.features.graph import build_graph
from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph
from stforecast.imputation.coding import Coding
from stforecast.imputation.gaps import Gaps, idle_steps

FEWEST_READINGS = 48
MOST_VALUES = 100_000_000


@dataclass(frozen=True)
class Record:
    """The first variables are the targets. Frozen readings, and any others that are to be replaced, count as gaps."""

    panel: Panel
    schema: Schema
    replaces_flagged: bool
    readings: list[np.ndarray]  # each variable's, [node, time]
    codings: list[Coding]
    coded: np.ndarray  # [channel, node, time]
    times: pd.DatetimeIndex
    idle: np.ndarray  # [time]: the steps that never have readings
    calendar: Calendar
    graph: Graph
    links: csr_array  # the graph's weights
    gaps: Gaps

    @classmethod
    def of(cls, data: SensorData, settings: Settings, replace_flagged: bool = False) -> Self:
        if (count := math.prod(data.panel.shape)) > MOST_VALUES:
            raise InputError(
                f"{data.panel.source}: {count:,} values are more than the {MOST_VALUES:,} that fill takes. Fill a part "
                "at a time, as with data.since and data.until, data.region or data.inputs."
            )
        panel, targets = _chosen(without_empty_cells(data.panel.loaded(), len(data.panel)), settings)
        flagged = FrozenRule.fit(encoded := panel.encoded(), settings.data.mask_frozen).flagged(encoded)
        assert flagged.flags is not None
        unused = flagged.flags & np.uint8(Flag.FROZEN | (Flag.DOUBTFUL if replace_flagged else Flag.NONE)) > 0
        unused &= replace_flagged | ~np.isin(panel.variables, panel.of_kind("total"))  # a kept one bounds its gaps
        readings = [
            np.ascontiguousarray(np.where(unused[:, :, index], np.nan, panel.series(name)).T)
            for index, name in enumerate(panel.variables)
        ]
        missing = np.isnan(readings)
        for name, count in zip(targets, (~missing).sum(axis=(1, 2)), strict=False):
            if count < FEWEST_READINGS:
                raise InputError(
                    f"{panel.source}: {name!r} has {count} readings, and filling takes {FEWEST_READINGS} to learn "
                    "from. Give more data, or choose other variables with --target."
                )
        codings = [
            Coding.fit(panel.descriptions[name], own) for name, own in zip(panel.variables, readings, strict=True)
        ]
        coded = np.concatenate([coding.encode(own) for coding, own in zip(codings, readings, strict=True)])
        times, has_readings = panel.local_times(), np.asarray(~missing[: len(targets)].all(axis=(0, 1)))
        idle = idle_steps(has_readings, times, panel.clock.step) & settings.data.dated
        calendar = fit_shared(flagged.of_variables(targets), len(targets), settings.data)[1]
        graph = build_graph(flagged, data, settings)[0]
        links = csr_array((graph.weights.astype(np.float32), tuple(graph.edges)), shape=(len(panel.nodes),) * 2)
        gaps = Gaps.of(missing, len(targets), idle, links)
        schema = _schema_of(panel, targets, settings)
        return cls(panel, schema, replace_flagged, readings, codings, coded, times, idle, calendar, graph, links, gaps)

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.panel.nodes

    @property
    def targets(self) -> tuple[str, ...]:
        return self.schema.targets

    @property
    def target_channels(self) -> int:
        return self.channels_of(len(self.targets) - 1).stop

    def channels_of(self, variable: int) -> slice:
        first = sum(coding.channels for coding in self.codings[:variable])
        return slice(first, first + self.codings[variable].channels)

    def coded_without(self, hidden: np.ndarray) -> np.ndarray:
        """`coded`, as if the readings that are `hidden` [variable, node, time] were gaps."""
        parts = zip(self.codings, self.readings, hidden, strict=True)
        return np.concatenate([coding.encode(np.where(mask, np.nan, own)) for coding, own, mask in parts])


def _chosen(panel: Panel, settings: Settings) -> tuple[Panel, tuple[str, ...]]:
    """The panel with its targets first and no empty variable, and the targets."""
    present = [name for name, count in zip(panel.variables, panel.counts().sum(axis=0), strict=True) if count]
    targets = panel.targets_named(settings.data.targets) or tuple(own for own in present if own not in panel.future)
    if not targets:
        raise InputError(f"{panel.source}: {listing(panel.variables)} has no reading to fill from.")
    return panel.of_variables([*targets, *(name for name in present if name not in targets)]), targets


def _schema_of(panel: Panel, targets: tuple[str, ...], settings: Settings) -> Schema:
    """The record's axes, as the writers and the pages take them. It has no history or horizon to speak of."""
    low, high = settings.forecast.quantiles[0], settings.forecast.quantiles[-1]
    if not low < 0.5 < high:
        raise InputError("fill needs a band. Give forecast.quantiles a level on each side of 0.5, like [0.05, 0.95].")
    others = tuple(name for name in panel.variables if name not in (*targets, *panel.future))
    lengths = {"seen_steps": len(panel), "seen_digests": "", "history": 1, "horizon": 1}
    return Schema.of(panel, targets, others, settings, **lengths, quantiles=(low, 0.5, high))
