"""Assemble tables of readings into a Panel."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration
from stforecast.config.settings import DataSettings
from stforecast.data.clock import Clock
from stforecast.data.panel import Panel
from stforecast.data.places import coordinates_in_readings
from stforecast.data.records import Records, parse_records, split_unit
from stforecast.data.snapping import snap
from stforecast.data.tables import Source, expand_sources, match_name, read_table
from stforecast.errors import InputError

log = logging.getLogger(__name__)

MOST_CELLS = 2_000_000_000
_SPARSEST = 100  # steps of the clock for each one that has a row
_CONFLICT_SHARE = 0.2


@dataclass(frozen=True)
class Understood:
    """What the files showed about themselves, where the settings left it open."""

    wide: bool
    named_nodes: bool  # or else each file is a node, named after the file
    dayfirst: bool | None


def read_panel(
    sources: Source | Sequence[Source], settings: DataSettings, trained: Clock | None = None
) -> tuple[Panel, Understood]:
    """Nodes and variables come out sorted, so the order of rows and columns never matters.

    `trained` is the clock of the saved model that the data is for.
    """
    records = [parse_records(read_table(source), settings) for source in expand_sources(sources)]
    first = records[0]
    source = first.table.name + (f" and {len(records) - 1} more" if len(records) > 1 else "")
    wide = first.layout.wide
    for part in records:
        if part.layout.wide != wide:
            raise InputError(
                f"{first.table.name} and {part.table.name}: one is wide and one is long. Give files of one layout."
            )
    if wide:  # the rows of every file belong to one series
        records = [replace(part, nodes=part.nodes.rename_categories([""])) for part in records]
    clock, positions, resampled = snap(records, source, settings, trained)

    frames, units = _named_columns(records) if not wide else ([part.values for part in records], {})
    values = pd.concat(frames, ignore_index=True)
    values = values[sorted(values.columns)]
    owners = pd.api.types.union_categoricals([part.nodes for part in records], sort_categories=True)
    steps = np.concatenate(positions)
    shape = (int(steps.max()) + 1, len(owners.categories), values.shape[1])
    _check_size(source, shape, len(pd.unique(steps)), clock)
    rows = _one_row_a_slot(source, values.set_axis(steps * shape[1] + owners.codes), resampled)
    grid = np.full((shape[0] * shape[1], shape[2]), np.nan, np.float32)
    grid[rows.index] = rows.to_numpy()

    if wide:
        name = "value" if trained else _wide_variable(records, settings)
        panel = Panel(grid[:, :, None], clock, tuple(values.columns), (name,), source=source)
    else:
        nodes = tuple(owners.categories)
        coordinates = coordinates_in_readings(records, nodes, settings.decimal)
        panel = Panel(grid.reshape(shape), clock, nodes, tuple(values.columns), units, coordinates, source)
    _describe(panel, first)
    return panel, Understood(wide, wide or bool(first.layout.node), first.dayfirst)


def _named_columns(records: list[Records]) -> tuple[list[pd.DataFrame], dict[str, str]]:
    """Split the units off the headers, and spell each variable as the first file does."""
    known: list[str] = []
    units: dict[str, str] = {}
    frames = []
    for part in records:
        pairs = [split_unit(column) for column in part.values]
        bare = [name for name, _ in pairs]
        names = []
        for column, (name, unit) in zip(part.values, pairs, strict=True):
            name = column if bare.count(name) > 1 else name
            name = match_name(name, known) or name
            if unit and units.setdefault(name, unit) != unit:
                raise InputError(
                    f"{part.table.name}: {name!r} is in {unit}, but in {units[name]} in an earlier file. Convert one."
                )
            names.append(name)
        known += [name for name in names if name not in known]
        frames.append(part.values.set_axis(names, axis=1))
    return frames, units


def _wide_variable(records: list[Records], settings: DataSettings) -> str:
    table = records[0].table
    if len(settings.targets) > 1 or any(match_name(target, list(records[0].values)) for target in settings.targets):
        raise InputError(
            f"{table.name}: this was read as wide, one variable with a column for each node, so --target cannot pick "
            "columns. If they are variables, add --set data.layout=long, and name any id column with data.node."
        )
    if settings.targets:
        return settings.targets[0]
    path = Path(table.name)
    return path.stem if len(records) == 1 and path.suffix else "value"


def _check_size(source: str, shape: tuple[int, int, int], filled_steps: int, clock: Clock) -> None:
    steps, cells = shape[0], shape[0] * shape[1] * shape[2]
    if steps > _SPARSEST * max(filled_steps, 10):
        raise InputError(
            f"{source}: only {filled_steps:,} of the {steps:,} steps of {format_duration(clock.step)} from "
            f"{clock.start} to {clock.time(steps - 1)} have a row. If those dates are wrong, write the years with "
            "four digits; otherwise set a longer data.step."
        )
    if cells > MOST_CELLS:
        raise InputError(
            f"{source}: {cells:,} cells are more than the limit of {MOST_CELLS:,}. Set a longer data.step."
        )


def _one_row_a_slot(source: str, values: pd.DataFrame, resampled: bool) -> pd.DataFrame:
    """Merge the rows that share a step and a node. Readings that differ are averaged."""
    if np.bincount(values.index).max() == 1:
        return values
    groups = values.astype(float).groupby(level=0, sort=False)
    if not resampled:
        counts = groups.count().to_numpy()
        conflicts = int((groups.max() > groups.min()).to_numpy().sum())
        if conflicts > max(_CONFLICT_SHARE * np.count_nonzero(counts), 5):
            raise InputError(
                f"{source}: {conflicts:,} times have several different readings for one node. If a column tells the "
                "rows apart, name it with --set data.node=NAME. If each file is one station, add "
                "--set data.layout=long. Otherwise give one long table, with the date and hour in one column."
            )
        if repeated := int((counts > 1).sum()):
            log.warning(
                "%s: merged %d equal duplicates and averaged %d conflicting ones.",
                source,
                repeated - conflicts,
                conflicts,
            )
    return groups.mean().astype(np.float32)


def _describe(panel: Panel, first: Records) -> None:
    missing = np.isnan(panel.values).mean()
    if missing == 1:
        raise InputError(f"{panel.source}: every reading is empty or marked as missing. Check data.missing.")
    if first.layout.wide:
        layout = "wide, a column for each node (data.layout overrides this)"
    else:
        layout = f"long, with nodes in {first.layout.node!r}" if first.layout.node else "long, with one node"
    log.info(
        "%s: %s. %d nodes, %d steps of %s from %s to %s, %.1f%% missing.",
        *(panel.source, layout, len(panel.nodes), len(panel), format_duration(panel.clock.step)),
        *(panel.clock.start, panel.clock.time(len(panel) - 1), 100 * missing),
    )
