"""Describe each variable, remove its gap marks, and put all readings into a Panel's arrays."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stforecast.config.durations import format_duration
from stforecast.config.settings import DataSettings, SplitSettings
from stforecast.data.cells import cells_of, part_filled, resampled
from stforecast.data.clock import Clock
from stforecast.data.descriptions import with_kind, with_range
from stforecast.data.marks import is_among, is_doubtful, listed_marks, remove_marks
from stforecast.data.panel import Flag, Panel
from stforecast.data.records import Records, numbered
from stforecast.data.series import Placed, Readings
from stforecast.data.splits import split_steps
from stforecast.data.steps import Resampling, Snapped, snap
from stforecast.data.variables import Variable, increments
from stforecast.errors import InputError

Counted = dict[str, dict[float, int]]  # for each variable, how often each number occurred

_CONFLICT_SHARE = 0.2
_SPARSEST = 100  # steps of the clock for each one that has a row


class Plan(NamedTuple):
    """All that says how records become a panel."""

    axes: Panel  # with the names, and as yet without a clock or steps
    amounts: Collection[str]
    settings: DataSettings
    split: SplitSettings | None  # None where the descriptions are a model's, like the clock
    clock: Clock | None
    has_told: bool  # of the marks, in training

    def snapped(self, records: list[Records]) -> tuple[Panel, Snapped]:
        """The axes with the clock and the length that the records have, and the step of each of their rows."""
        axes = self.axes
        snapped = snap(records, series_of(records, axes), axes.source, self.settings, self.clock, bool(self.amounts))
        length = max(int(some.max()) for some in snapped.steps) + 1
        return unfilled(replace(axes, clock=snapped.clock), length), snapped


class Assembled(NamedTuple):
    panel: Panel
    sentinels: Counted
    resampling: Resampling | None


def check_density(axes: Panel, filled: int) -> None:
    """Refuse a clock of which hardly any steps are `filled`, that is, have a row."""
    if len(axes) > _SPARSEST * max(filled, 10):
        clock = axes.clock
        raise InputError(
            f"{axes.source}: only {filled:,} of the {len(axes):,} steps of {format_duration(clock.step)} from "
            f"{clock.label(0)} to {clock.label(len(axes) - 1)} have a row. If those dates are wrong, write the years "
            "with four digits; otherwise set a longer data.step."
        )


def series_of(records: list[Records], axes: Panel) -> np.ndarray:
    """A number for each row's node and variable. A row of several has that of its first."""
    positions = ((part, *_positions(part, axes)) for part in records)
    return np.concatenate(
        [
            np.broadcast_to(node[:, 0] * len(axes.variables) + own[:, 0], len(part.times))
            for part, node, own in positions
        ]
    )


def placed(records: list[Records], steps: list[np.ndarray], axes: Panel) -> list[Placed]:
    """The files' readings, with the rows of each variable apart where a column names them."""
    parts = []
    for part, own in zip(records, steps, strict=True):
        whole = Placed(part.values, own, part.ticks, *_positions(part, axes))
        if len(variables := whole.variables) == 1:
            parts.append(whole)
        else:
            parts += [
                whole.rows(variables[:, 0] == at)._replace(variables=np.array([[at]])) for at in np.unique(variables)
            ]
    return parts


def unfilled(axes: Panel, steps: int) -> Panel:
    """The `axes` with so many steps, which take no memory."""
    return replace(axes, values=np.broadcast_to(np.float32(np.nan), (steps, len(axes.nodes), len(axes.variables))))


def _positions(part: Records, axes: Panel) -> tuple[np.ndarray, np.ndarray]:
    return part.nodes.positions(axes.node_numbers), part.variables.positions(numbered(axes.variables))


def cleaned(
    axes: Panel,
    parts: list[Placed],
    amounts: Collection[str],
    settings: DataSettings,
    split: SplitSettings | None,
    has_told: bool,
) -> tuple[Panel, list[Placed], Counted]:
    """The `axes` with their descriptions and flags, the parts without gap marks, and a count of those.

    Without a `split` the descriptions are a model's, and stay as they are. If it `has_told` of its marks in
    training, they get no notice now.
    """
    readings = {name: Readings(parts, index, len(axes.nodes)) for index, name in enumerate(axes.variables)}
    for name, own in readings.items():
        if len(listed := listed_marks(settings.missing, name)):
            own.counts(partial(is_among, numbers=listed), blank=True)
    period = split_steps(_has_readings(axes, parts), split).train if split else None
    descriptions, flags, restored = dict(axes.descriptions), None, []
    gaps: Counted = {}
    doubts: Counted = {}
    for index, (name, own) in enumerate(readings.items()):
        variable = descriptions[name]
        if period is not None:
            # A variable that starts later is not trained on, but `inspect` should still find its marks.
            has_begun = any(not np.isnan(block.values).all() for block in own.within(period).blocks())
            steps = period if has_begun else range(len(axes))
            variable = with_range(axes.source, name, variable, own.within(steps), settings)
        gaps[name], kept = remove_marks(variable, own, settings.mask_sentinels)
        for series in filter(lambda series: len(series.values) and settings.mask_sentinels, kept):
            restored.append(Placed.of(series, index))
            if len((series := series.where(is_doubtful(variable, series.values))).values):
                flags = np.zeros(axes.shape, np.uint8) if flags is None else flags
                flags[series.steps, series.nodes, index] = Flag.DOUBTFUL
                for value, count in zip(*np.unique(series.values, return_counts=True), strict=True):
                    doubts.setdefault(name, {})[value] = doubts.get(name, {}).get(value, 0) + count
        if period is not None:
            training = Readings(parts + restored, index, own.nodes).within(steps)
            descriptions[name] = with_kind(name, variable, training, name in amounts, settings)
    notices = mark_notices(axes.source, descriptions, gaps, doubts, settings, has_told)
    axes = replace(axes, descriptions=descriptions, doubts=flags, notices=(*axes.notices, *notices))
    return axes, parts + restored, {name: found for name, found in gaps.items() if found}


def mark_notices(
    source: str,
    descriptions: Mapping[str, Variable],
    gaps: Counted,
    doubts: Counted,
    settings: DataSettings,
    has_told: bool,
) -> list[str]:
    news = {
        name: {mark: count for mark, count in found.items() if not (has_told and mark in descriptions[name].marks)}
        for name, found in gaps.items()
    }
    fate = "read as gaps (data.mask_sentinels overrides this)" if settings.mask_sentinels else "kept"
    notices = _notice(source, news, f"far from the other readings, and {fate}")
    return notices + _notice(source, doubts, "kept as doubtful. If that marks gaps, list it in data.missing")


def filled(axes: Panel, parts: list[Placed], resampling: Resampling | None) -> Panel:
    """The `axes` with the readings, each variable's combined by its kind, and without a part-filled last step."""
    panel, repeated, conflicts = combined(axes, parts, resampling)
    is_dropped = resampling and _has_readings(axes, parts)[-1] and np.isnan(panel.values[-1]).all()
    panel = checked(panel, repeated, conflicts)
    return panel.period(range(len(panel) - 1)) if is_dropped else panel


def combined(
    axes: Panel, parts: list[Placed], resampling: Resampling | None, is_end: bool = True
) -> tuple[Panel, int, int]:
    """The `axes` with the readings, and the numbers of cells that had several, and of those where they differed."""
    last = len(axes) - 1 - int(_has_readings(axes, parts)[::-1].argmax()) if resampling else 0
    values, exact, repeated, conflicts = np.empty(axes.shape, np.float32), {}, 0, 0
    for index, (name, variable) in enumerate(axes.descriptions.items()):
        own = Readings(parts, index, len(axes.nodes))
        cells = resampled(own, variable, len(axes), resampling) if resampling else cells_of(own, variable, len(axes))
        if resampling and is_end and name not in axes.future:
            cells.values[part_filled(own, last, resampling)] = np.nan
        if variable.is_encoded:
            exact[name] = cells.values
        if len(axes.variables) == 1:  # which needs no copy
            values = cells.values[..., None].astype(np.float32, copy=False)
        else:
            values[..., index] = cells.values
        repeated, conflicts = repeated + cells.repeated, conflicts + cells.conflicts
    return replace(axes, values=values, exact=exact), repeated, conflicts


def checked(panel: Panel, repeated: int, conflicts: int) -> Panel:
    """The panel with a notice of its duplicates. It is refused if many of them conflict, or if it has no reading."""
    count = panel.counts().sum()
    if conflicts > 5 and conflicts > _CONFLICT_SHARE * count:
        raise InputError(
            f"{panel.source}: {conflicts:,} times have several different readings for one node. If a column tells the "
            "rows apart, name it with --set data.node=NAME, or several as [site, lane]. If the hour has a "
            'column of its own, name both, like --set "data.time=[date, hour]".'
        )
    if not count:
        raise InputError(f"{panel.source}: every reading is empty or marked as missing. Check data.missing.")
    merged = (
        f"{panel.source}: merged {repeated - conflicts} equal duplicates and averaged {conflicts} conflicting ones."
    )
    return replace(panel, notices=panel.notices + (merged,) * bool(repeated))


def with_encodings(panel: Panel, split: SplitSettings) -> Panel:
    """The panel, with what its training period shows of the offsets and of the totals' rises."""
    descriptions: dict[str, Variable] = dict(panel.descriptions)
    for name, exact in panel.exact.items():
        variable, training = descriptions[name], exact[: max(split_steps(panel.has_readings(), split).train.stop, 1)]
        if variable.kind == "total":
            rises = (rises := increments(training))[rises > 0]
            update: dict[str, object] = {"fastest_rise": float(np.quantile(rises, 0.99)) if len(rises) else None}
        else:
            firsts = zip(panel.nodes, variable.offsets_of(training, panel.nodes).tolist(), strict=True)
            update = {"offsets": {node: first for node, first in firsts if not np.isnan(first)}}
        descriptions[name] = variable.model_copy(update=update)
    return replace(panel, descriptions=descriptions)


def _has_readings(axes: Panel, parts: list[Placed]) -> np.ndarray:
    found, is_measured = np.zeros(len(axes), bool), ~np.isin(axes.variables, axes.future)
    for part in parts:
        highest = np.fmax.reduce(part.values, axis=1, initial=np.nan)
        found[part.steps[(~np.isnan(highest) & is_measured[part.variables]).any(axis=1)]] = True
    return found


def _notice(source: str, counted: Mapping[str, Mapping[float, int]], fate: str) -> list[str]:
    """One line for all variables."""
    lines = [
        f"{name!r} has " + ", ".join(f"{mark:.7g} ({count:,} times)" for mark, count in [*found.items()][:3])
        for name, found in counted.items()
        if found
    ]
    more = f" and {len(lines) - 3} more variables have the like" * (len(lines) > 3)
    return [f"{source}: {'; '.join(lines[:3])}{more}: {fate}."] * bool(lines)
