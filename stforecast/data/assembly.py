"""Describe each variable, remove its gap marks, and put all readings into a Panel's arrays."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from stforecast.config.settings import DataSettings, SplitSettings
from stforecast.data.cells import cells_of, part_filled, resampled
from stforecast.data.descriptions import with_kind, with_range
from stforecast.data.marks import is_among, is_doubtful, listed_marks, remove_marks
from stforecast.data.panel import Flag, Panel
from stforecast.data.series import Placed, Readings
from stforecast.data.splits import split_steps
from stforecast.data.steps import Resampling
from stforecast.data.variables import Variable, increments
from stforecast.errors import InputError

Counted = dict[str, dict[float, int]]  # for each variable, how often each number occurred

_CONFLICT_SHARE = 0.2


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
    news = {
        name: {mark: count for mark, count in found.items() if not (has_told and mark in descriptions[name].marks)}
        for name, found in gaps.items()
    }
    fate = "read as gaps (data.mask_sentinels overrides this)" if settings.mask_sentinels else "kept"
    notices = _notice(axes.source, news, f"far from the other readings, and {fate}")
    notices += _notice(axes.source, doubts, "kept as doubtful. If that marks gaps, list it in data.missing")
    axes = replace(axes, descriptions=descriptions, doubts=flags, notices=(*axes.notices, *notices))
    return axes, parts + restored, {name: found for name, found in gaps.items() if found}


def filled(axes: Panel, parts: list[Placed], resampling: Resampling | None) -> Panel:
    """The `axes` with the readings, each variable's combined by its kind, and without a part-filled last step."""
    last = len(axes) - 1 - int(_has_readings(axes, parts)[::-1].argmax()) if resampling else 0
    values, exact, repeated, conflicts = np.empty(axes.shape, np.float32), {}, 0, 0
    for index, (name, variable) in enumerate(axes.descriptions.items()):
        own = Readings(parts, index, len(axes.nodes))
        cells = resampled(own, variable, len(axes), resampling) if resampling else cells_of(own, variable, len(axes))
        if resampling and name not in axes.future:
            cells.values[part_filled(own, last, resampling)] = np.nan
        if variable.is_encoded:
            exact[name] = cells.values
        if len(axes.variables) == 1:  # which needs no copy
            values = cells.values[..., None].astype(np.float32, copy=False)
        else:
            values[..., index] = cells.values
        repeated, conflicts = repeated + cells.repeated, conflicts + cells.conflicts
    merged = f"{axes.source}: merged {repeated - conflicts} equal duplicates and averaged {conflicts} conflicting ones."
    panel = replace(axes, values=values, exact=exact, notices=axes.notices + (merged,) * bool(repeated))
    if conflicts > 5 and conflicts > _CONFLICT_SHARE * panel.counts().sum():
        raise InputError(
            f"{panel.source}: {conflicts:,} times have several different readings for one node. If a column tells the "
            "rows apart, name it with --set data.node=NAME, or several as [site, lane]. If the hour has a "
            'column of its own, name both, like --set "data.time=[date, hour]".'
        )
    if all(np.isnan(block).all() for block in panel.blocks()):
        raise InputError(f"{panel.source}: every reading is empty or marked as missing. Check data.missing.")
    is_dropped = resampling and last == len(axes) - 1 and np.isnan(values[-1]).all()
    return panel.period(range(last)) if is_dropped else panel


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
