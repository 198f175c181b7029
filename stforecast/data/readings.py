"""Assemble files of readings into a Panel."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration
from stforecast.config.settings import DataSettings
from stforecast.data.cleaning import clean
from stforecast.data.clock import Clock
from stforecast.data.labelling import label_nodes, label_variables
from stforecast.data.limits import DEFAULT_LIMITS, Limits
from stforecast.data.merging import Placed, merge
from stforecast.data.names import match_name, require_names, same_unit
from stforecast.data.panel import Coordinates, Panel
from stforecast.data.parsers import load_records
from stforecast.data.records import UNNAMED, Labels, Records, numbered
from stforecast.data.snapping import snap
from stforecast.data.sources import Source, opened
from stforecast.data.tabular.tables import Sheet
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)

_SPARSEST = 100  # steps of the clock for each one that has a row


class Trained(NamedTuple):
    """What a saved model expects of fresh data."""

    clock: Clock
    markers: Mapping[str, Sequence[float]]
    nodes: Sequence[str]


@dataclass(frozen=True)
class DetectedFormat:
    """What the files showed about themselves, where the settings left it open."""

    layout: str
    named_nodes: bool  # or else a node is named after its file
    order: tuple[str, ...]  # the nodes as the first file lists them; empty for a long table
    dayfirst: bool | None
    angles: tuple[str, ...]
    sentinels: dict[str, dict[float, int]]  # for each variable, how often numbers occurred that cannot be readings
    roles: dict[str, Any]  # of a table's columns, as the settings that would read another alike
    undated: list[Sheet]  # tables among the files that hold no readings, and may describe the nodes


def read_panel(
    sources: Source | Sequence[Source],
    settings: DataSettings,
    trained: Trained | None = None,
    limits: Limits = DEFAULT_LIMITS,
    name: str | None = None,
) -> tuple[Panel, DetectedFormat]:
    """The readings of `sources`, which messages call `name`. The caller shows the panel's notices.

    Nodes and variables come out sorted, so the order of rows and columns never matters.
    """
    with opened(sources, name=name) as items:
        loaded = load_records(
            [item._replace(limits=limits) for item in items], settings, trained.nodes if trained else ()
        )
    records, notices, undated = loaded.records, loaded.notices, [own.sheet for own in loaded.refusals if own.sheet]
    others = len({part.source for part in records}) - 1
    source = records[0].source + f" and {others} more" * bool(others)
    notices += _notes(source, records)
    named_nodes = all(part.nodes is not UNNAMED for part in records)
    records = label_variables(label_nodes(records), [*settings.targets, *settings.future])
    records, units = _spelled_alike(records)
    nodes = numbered(sorted({name for part in records for name in part.nodes.names}))
    notices += _look_alikes(source, nodes)
    variables = numbered(sorted({name for part in records for name in part.variables.names}))
    future = require_names(source, "data.future", settings.future, variables, strict=not trained)
    if not nodes or len(future) == len(variables):
        raise InputError(f"{source}: it has only {listing(variables)}, which data.future lists. Add the readings.")
    sentinels, angles, of_marks = clean(
        source, records, variables, units, settings, trained.markers if trained else None
    )

    axes = [(part.nodes.positions(nodes), part.variables.positions(variables)) for part in records]
    series = [
        np.broadcast_to(node[:, 0] * len(variables) + variable[:, 0], len(part.times))
        for part, (node, variable) in zip(records, axes, strict=True)
    ]
    clock, steps, resampled, of_stamps = snap(
        records, np.concatenate(series), source, settings, trained.clock if trained else None
    )
    shape = (max(int(some.max()) for some in steps) + 1, len(nodes), len(variables))
    _check_density(source, shape, steps, clock)
    limits.check_shape(source, *shape)
    parts = [Placed(part.values, some, *pair) for part, some, pair in zip(records, steps, axes, strict=True)]
    values, of_duplicates = merge(source, parts, shape, [variables[name] for name in angles], resampled)

    panel = Panel(values, clock, tuple(nodes), tuple(variables), units, source=source, future=future)
    panel = replace(_with_places(panel, records), notices=(*notices, *of_marks, *of_stamps, *of_duplicates))
    first = next(part for part in records if part.nodes.names)
    order = first.nodes.names if first.nodes.of_row is None and len(first.nodes.names) == len(nodes) else ()
    detected = DetectedFormat(
        first.layout, named_nodes, order, first.dayfirst, angles, sentinels, loaded.roles, undated
    )
    _describe(panel, detected, first.time_columns)
    return panel, detected


def _notes(source: str, records: list[Records]) -> list[str]:
    notes: dict[str, dict[str, None]] = defaultdict(dict)
    for part in records:
        for sentence, names in part.notes.items():
            notes[sentence] |= dict.fromkeys(names)
    return [f"{source}: {sentence.format(listing(found))}." for sentence, found in notes.items() if found]


def _look_alikes(source: str, nodes: Collection[str]) -> list[str]:
    ids = pd.Index(list(nodes), dtype="str")
    alike = ids[ids.str.casefold().duplicated(keep=False)]
    return [f"{source}: {listing(alike)} differ only in letter case, and are different nodes."] if len(alike) else []


def _spelled_alike(records: list[Records]) -> tuple[list[Records], dict[str, str]]:
    """Spell each variable as the first file does, and collect the units."""
    known: list[str] = []
    units: dict[str, str] = {}
    respelled = []
    for part in records:
        names = tuple(match_name(name, known) or name for name in part.variables.names)
        for own, name in zip(part.variables.names, names, strict=True):
            if (unit := part.units.get(own)) and not same_unit(units.setdefault(name, unit), unit):
                raise InputError(
                    f"{part.source}: {name!r} is in {unit}, but in {units[name]} in an earlier file. Convert one."
                )
        known += [name for name in names if name not in known]
        respelled.append(replace(part, variables=Labels(names, part.variables.of_row)))
    return respelled, units


def _check_density(source: str, shape: tuple[int, int, int], steps: list[np.ndarray], clock: Clock) -> None:
    filled = len(pd.unique(np.concatenate([pd.unique(some) for some in steps])))
    if shape[0] > _SPARSEST * max(filled, 10):
        raise InputError(
            f"{source}: only {filled:,} of the {shape[0]:,} steps of {format_duration(clock.step)} from "
            f"{clock.label(0)} to {clock.label(shape[0] - 1)} have a row. If those dates are wrong, write the years "
            "with four digits; otherwise set a longer data.step."
        )


def _with_places(panel: Panel, records: list[Records]) -> Panel:
    """The panel with its coordinates, facts and grid. For each node, the first file that gives them counts."""

    def by_node(tables: list[tuple[Records, pd.DataFrame]]) -> pd.DataFrame:
        rows = pd.concat(table.set_axis(part.nodes.names) for part, table in tables)
        return rows.groupby(level=0).first().reindex(panel.nodes).reset_index(drop=True)

    alike = list(
        {(part.nodes.names, part.facts is None, part.coordinates is None): part for part in records[::-1]}.values()
    )[::-1]
    placed = [(part, part.coordinates) for part in alike if part.coordinates and part.nodes.names]
    if placed:
        geographic = placed[0][1].geographic
        points = by_node([(part, pd.DataFrame(own.points)) for part, own in placed if own.geographic == geographic])
        panel = replace(panel, coordinates=Coordinates(points.to_numpy(float), geographic))
    if facts := [(part, part.facts) for part in alike if part.facts is not None and part.nodes.names]:
        panel = replace(panel, facts=by_node(facts))
    gridded = next((part for part in records if part.grid), None)
    if gridded and len(set(gridded.nodes.names)) != len(panel.nodes):
        other = next(part for part in records if not set(part.nodes.names) <= set(gridded.nodes.names))
        raise InputError(f"{gridded.source} and {other.source}: they are not on one grid. Regrid one of them.")
    levels = {name: level for part in records for name, level in part.levels.items()}
    return replace(panel, grid=gridded.grid if gridded else None, levels=levels)


def _describe(panel: Panel, detected: DetectedFormat, time_columns: Sequence[str]) -> None:
    missing = 1 - panel.counts().sum() / panel.values.size
    if missing == 1:
        raise InputError(f"{panel.source}: every reading is empty or marked as missing. Check data.missing.")
    if not log.isEnabledFor(logging.INFO):
        return
    clock, nodes = panel.clock, f"{len(panel.nodes)} node" + "s" * (len(panel.nodes) > 1)
    remarks = [
        f"Variables: {listing(panel.variables)}.",
        *[f"Times are from {listing(time_columns)}."] * bool(time_columns),
        *[f"Dates are read {'day' if detected.dayfirst else 'month'} first."] * (detected.dayfirst is not None),
        *[f"Local time is that of {clock.zone} (data.timezone overrides this)."] * ("/" in (clock.zone or "")),
        *[f"Angles: {listing(detected.angles)} (data.angles overrides this)."] * bool(detected.angles),
    ]
    log.info(
        "%s: %s. %s, %d steps of %s from %s to %s, %.1f%% missing. %s",
        *(panel.source, detected.layout, nodes, len(panel), format_duration(clock.step)),
        *(clock.label(0), clock.label(len(panel) - 1), 100 * missing, " ".join(remarks)),
    )
