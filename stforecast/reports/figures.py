"""The Figure: a chart with its data. And the figures of scores, which are the same for everyone who looks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stforecast.data.clock import Clock
from stforecast.features.schema import Schema
from stforecast.reports.evidence import Evidence
from stforecast.reports.tracks import round_leads
from stforecast.reports.wording import (
    added_places,
    ahead,
    axis_label,
    node_label,
    node_noun,
    number,
    percent,
    printable,
    some_nodes,
    time_labels,
)

Columns = dict[str, list[Any]]

# Each shows on a light page and on a dark one.
MODEL, GREY = "#3578dc", "#8a94a3"
COLOURS = (MODEL, "#d6483c", "#9467d0", "#12a0a8", "#b8960c", "#d667a8", "#a0765a", "#6ab9e9", "#86a832", GREY)
_OF_BASELINES = {"persistence": "#d9822b", "seasonal": "#4a9a78", "usual-median": "#8a94a3", "last-week": "#b58a7f"}
_MOST_DOTS, _TIME_BINS, _MOST_NAMED_ROWS = 24, 150, 30


class Figure(NamedTuple):
    title: str
    chart: str  # a name for `charts.spec_of`
    data: Mapping[str, Columns]
    parameters: Mapping[str, Any]
    height: int | None = None


class Line(NamedTuple):
    name: str
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    colour: str = MODEL
    dashed: bool = False


def listed(values: Any, decimals: int | None = None) -> list[Any]:
    """Numbers as JSON takes them, with null for what is not finite."""
    numbers = np.asarray(values, float)
    numbers = numbers if decimals is None else numbers.round(decimals)
    return np.where(np.isfinite(numbers), numbers.astype(object), None).tolist()  # type: ignore[call-overload]


def time_axis(schema: Schema) -> str:
    return "time" if schema.reading.dated else "number"


def time_places(schema: Schema, clock: Clock, steps: np.ndarray) -> np.ndarray:
    """The steps' places on a time axis: the wall clock in milliseconds, or the steps where there are no dates."""
    if not schema.reading.dated:
        return steps
    times = clock.local_times(steps.ravel()).tz_localize(None)
    return times.to_numpy("datetime64[ms]").astype(np.int64).reshape(steps.shape)


def line_figure(
    title: str, axis: str, lines: Sequence[Line], names: Mapping[Any, str], share: bool = False, **parameters: Any
) -> Figure:
    """Lines from 0 to the highest of them, unless `parameters` say otherwise. `names` has the words for each x."""
    rows = [
        (x, y, printable(line.name), line.dashed, f"{printable(line.name)}, {names[x]}: {shown}")
        for line in lines
        for x, y in zip(np.asarray(line.x).tolist(), listed(line.y), strict=True)
        for shown in ["–" if y is None else percent(y) if share else number(y)]
    ]
    columns = dict(zip(("x", "y", "name", "dashed", "tip"), map(list, zip(*rows, strict=True)), strict=False))
    top = 1.06 * max((y for y in columns.get("y", ()) if y is not None), default=0) or 1
    chosen = {"top": top, "share": share, "dots": max(len(line.x) for line in lines) <= _MOST_DOTS} | parameters
    chosen |= {"names": [printable(line.name) for line in lines], "colours": [line.colour for line in lines]}
    chosen["dashed"] = [printable(line.name) for line in lines if line.dashed]
    return Figure(title, f"lines {axis}", {"lines": columns}, chosen)


def _lead_figure(title: str, schema: Schema, lines: Sequence[Line], **parameters: Any) -> Figure:
    names = {lead: f"{ahead(schema, lead)} ahead" for lead in range(1, schema.horizon + 1)}
    ticks = round_leads(schema.horizon, 6).tolist()
    labels = [ahead(schema, lead) for lead in ticks]
    return line_figure(title, "named", lines, names, ticks=ticks, tickNames=labels, **parameters)


def error_by_lead(schema: Schema, target: str, models: Sequence[Line], by_model: Mapping[str, Any]) -> Figure:
    """The models' lines, with the baselines among the scores `by_model`. One far behind is left off the scale."""
    baselines = {name: np.array(own["mae_by_lead"]) for name, own in by_model.items() if name != "model"}
    highest = np.nanmax([line.y for line in models])
    limit, lines = 1.5 * np.nanmax([highest, *np.fmin.reduce(list(baselines.values()))]), list(models)
    for name, errors in baselines.items():
        if is_off := np.nanmin(errors) > limit:
            label = f"{name} ({number(by_model[name]['mae'])}, off the chart)"
        else:
            label, highest = name, max(highest, np.nanmax(errors))
        label += " rule" * any(line.name == label for line in models)  # a comparison may have it as a member too
        shown = np.full_like(errors, np.nan) if is_off else errors
        lines.append(Line(label, models[0].x, shown, _OF_BASELINES.get(name, GREY), dashed=True))
    title = axis_label(schema, target, "Mean absolute error") + " by lead"
    return _lead_figure(title, schema, lines, top=1.06 * float(highest) or 1)


def coverage_by_lead(schema: Schema, held: Sequence[float]) -> Figure:
    promised, leads = schema.quantiles[-1] - schema.quantiles[0], range(1, schema.horizon + 1)
    lines = [Line("held", leads, held), Line("promised", leads, [promised] * len(leads), GREY, dashed=True)]
    bottom = max(math.floor(10 * np.nanmin([*held, promised]) - 0.5) / 10, 0)
    return _lead_figure("Readings inside the band, by lead", schema, lines, share=True, bottom=bottom, top=1.005)


def error_over_time(schema: Schema, clock: Clock, evidence: Evidence, index: int) -> Figure:
    """The MAE of all nodes and leads, in equal parts of the scored period."""
    origins = evidence.origins
    stride = int(np.median(np.diff(origins))) if len(origins) > 1 else 1
    length = stride * ((origins[-1] - origins[0]) // (stride * _TIME_BINS) + 1)
    parts = (origins - origins[0]) // length
    errors, weights = (np.bincount(parts, own[:, index]) for own in (evidence.origin_error, evidence.origin_weight))
    starts = origins[0] + length * np.arange(len(errors))
    places = time_places(schema, clock, starts)
    names = {x: f"from {at}" for x, at in zip(places.tolist(), time_labels(schema, clock, starts), strict=True)}
    line = Line(
        f"all leads, in parts of {ahead(schema, int(length))}", places, errors / np.where(weights, weights, np.nan)
    )
    title = axis_label(schema, schema.targets[index], "Mean absolute error") + " by the time of the forecast's origin"
    return line_figure(title, time_axis(schema), [line], names)._replace(height=130)


def loss_figure(title: str, lines: Sequence[Line]) -> Figure:
    names = {step: f"step {step:,.0f}" for line in lines for step in line.x}
    losses = np.concatenate([line.y for line in lines])
    low, high = (np.nanmin(losses), np.nanmax(losses)) if np.isfinite(losses).any() else (0, 1)
    margin = 0.08 * (high - low) or 0.08 * abs(high) or 1
    return line_figure(title, "number", lines, names, bottom=float(max(low - margin, 0)), top=float(high + margin))


def gaps_figure(schema: Schema, clock: Clock, evidence: Evidence, index: int, periods: Mapping[str, int]) -> Figure:
    """Where readings of target `index` are missing or frozen, by time and node. `periods` has their first steps."""
    missing = np.ceil(4 * (1 - evidence.presence[:, :, index].T) - 1e-4) / 4  # so that like neighbours join
    (bins, parts), nodes = missing.shape, added_places(schema).start
    edges = time_places(schema, clock, np.linspace(0, evidence.split_stops[-1], parts + 1).round().astype(int))
    row, start = np.nonzero(np.diff(missing, prepend=-1, append=-1))
    runs = np.flatnonzero(start < parts)
    runs = runs[missing[row[runs], start[runs]] > 0]
    gaps = {
        "x": edges[start[runs]].tolist(),
        "x2": edges[start[runs + 1]].tolist(),
        "y": (row[runs] * nodes // bins).tolist(),
        "y2": ((row[runs] + 1) * nodes // bins).tolist(),
        "row": row[runs].tolist(),
        "share": missing[row[runs], start[runs]].tolist(),
    }
    named = np.arange(nodes * (nodes <= _MOST_NAMED_ROWS))  # a few names would seem to be those of the rows near them
    parameters = {"period": edges[[0, -1]].tolist(), "nodes": nodes, "rows": (named + 0.5).tolist()}
    parameters["rowNames"] = [node_label(schema, node) for node in named.tolist()]
    parameters["tips"] = [
        some_nodes(schema, own) for own in np.split(np.arange(nodes), np.arange(1, bins) * nodes // bins)
    ]
    starts = {"x": time_places(schema, clock, np.array([*periods.values()], int)).tolist(), "name": list(periods)}
    title = f"Where {printable(schema.targets[index])} is missing or frozen, by {node_noun(schema)}"
    title += ". A stronger red is more of it"
    height = 14 * nodes + 10 if nodes <= _MOST_NAMED_ROWS else 200
    return Figure(title, f"gaps {time_axis(schema)}", {"gaps": gaps, "periods": starts}, parameters, height)
