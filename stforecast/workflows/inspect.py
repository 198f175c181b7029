"""What the data holds, what is wrong with it, and how to train on it."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration
from stforecast.config.overrides import resolve_call
from stforecast.config.settings import Settings
from stforecast.data.clock import DAY
from stforecast.data.detected import DetectedFormat
from stforecast.data.frozen import FrozenRule, has_suspicious_zeros
from stforecast.data.panel import Flag, Panel
from stforecast.data.sensor_data import read_sources, without_empty_cells
from stforecast.data.sources import Source
from stforecast.data.splits import split_steps
from stforecast.features.graph import build_graph
from stforecast.graphs.graph import Graph

_GAPS_LISTED = 5


def inspect(
    data: Source | Sequence[Source] | None = None,
    *,
    nodes: Source | None = None,
    edges: Source | None = None,
    config: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """What `stforecast inspect --json` prints, less the command."""
    return run_inspection(
        *resolve_call({"data.files": data, "data.nodes": nodes, "data.edges": edges}, config, settings)
    )


def run_inspection(settings: Settings, tables: Mapping[str, Any] | None = None) -> dict[str, Any]:
    sensor_data = read_sources(settings, tables)
    panel, clock = sensor_data.panel, sensor_data.panel.clock
    has_readings = panel.has_readings()
    splits = split_steps(has_readings, settings.split)
    panel = FrozenRule.fit(panel.period(splits.train), settings.data.mask_frozen).flagged(panel)
    variables = dict(zip(panel.variables, _variables(panel, sensor_data.detected), strict=True))
    wanted = panel.targets_named(settings.data.targets)
    target = wanted[0] if wanted else _likely_target(panel.period(splits.train), variables)
    training = without_empty_cells(panel.period(splits.train), splits.train.stop).of_variables([target]).encoded()
    return {
        "source": panel.source,
        "layout": sensor_data.detected.layout,
        "nodes": len(panel.nodes),
        "grid": list(panel.grid.ids.shape) if panel.grid else None,
        "steps": len(panel),
        "step": format_duration(clock.step),
        "step_seconds": clock.step / pd.Timedelta(seconds=1),
        "start": clock.label(0),
        "end": clock.label(len(panel) - 1),
        "timezone": clock.zone,
        "calendar": clock.calendar,
        "periods": {
            name: {"start": clock.label(steps[0]), "end": clock.label(steps[-1])}
            for name, steps in splits._asdict().items()
            if steps
        },
        "gaps": _gaps(panel, has_readings),
        "dead_nodes": [panel.nodes[node] for node in np.flatnonzero(~panel.counts().any(axis=1))],
        "variables": variables,
        "graph": _graph(*build_graph(training, sensor_data, settings)),
        "suggested": {"target": target, "horizon": _likely_horizon(clock.step, len(splits.validation))},
    }


def _variables(panel: Panel, detected: DetectedFormat) -> Iterator[dict[str, Any]]:
    moments = panel.moments()
    frozen, overall = moments.counts - panel.counts(without=Flag.FROZEN), moments.pooled()
    doubtful = (moments.counts - panel.counts(without=Flag.DOUBTFUL)).sum(axis=0)
    for index, name in enumerate(panel.variables):
        count, worst_first = int(overall.counts[index]), np.argsort(-frozen[:, index], kind="stable")
        variable, mean = panel.descriptions[name], overall.mean[index]
        ends = [float(f"{end[index]:.7g}") for end in (overall.lowest, overall.highest)]
        if count and (exact := panel.exact.get(name)) is not None:
            mean, *ends = (float(figure(exact)) for figure in (np.nanmean, np.nanmin, np.nanmax))
        yield {
            "observed": count,
            "missing_share": 1 - count / (len(panel) * len(panel.nodes)),
            "mean": float(mean) if count else None,
            "min": ends[0] if count else None,
            "max": ends[1] if count else None,
            "unit": variable.unit,
            "is_angle": variable.kind == "angle",
            "kind": variable.kind,
            "bounds": [variable.floor, variable.ceiling],
            "doubtful": int(doubtful[index]),
            "dead_nodes": [panel.nodes[node] for node in np.flatnonzero(moments.counts[:, index] == 0)],
            "frozen": {panel.nodes[node]: int(frozen[node, index]) for node in worst_first if frozen[node, index]},
            "sentinels": {f"{marker:.7g}": times for marker, times in detected.sentinels.get(name, {}).items()},
            "suspicious_zeros": has_suspicious_zeros(panel, name),
        }


def _gaps(panel: Panel, has_readings: np.ndarray) -> dict[str, Any]:
    """The periods without a reading at any node."""
    starts, stops = np.flatnonzero(np.diff(has_readings, prepend=True, append=True)).reshape(-1, 2).T
    longest = [
        {"start": panel.clock.label(starts[gap]), "steps": int(stops[gap] - starts[gap])}
        for gap in np.argsort(starts - stops, kind="stable")[:_GAPS_LISTED]
    ]
    return {"count": len(starts), "steps": int((stops - starts).sum()), "longest": longest}


def _graph(graph: Graph, basis: str) -> dict[str, Any]:
    degrees = np.bincount(graph.edges[0], minlength=len(graph.nodes))
    return {
        "basis": basis,
        "links": len(graph.weights) // 2,
        "degree": {"min": int(degrees.min()), "median": float(np.median(degrees)), "max": int(degrees.max())},
        "components": graph.count_components(),
        "isolated": graph.isolated(),
    }


def _likely_target(training: Panel, variables: dict[str, dict[str, Any]]) -> str:
    """Speed or temperature, which is what most people come for, and otherwise the best observed."""

    is_trainable = dict(zip(training.variables, training.counts().sum(axis=0) > 0, strict=True))

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        about, folded = variables[name], name.casefold()
        is_usual = "temp" in folded or folded in ("speed", "t", "t2m", "tas", "tmpc")
        return (
            is_trainable[name] and name not in training.future,
            about["min"] != about["max"],
            is_usual,
            about["observed"],
        )

    return max(variables, key=rank)


def _likely_horizon(step: pd.Timedelta, validation_steps: int) -> str:
    span = pd.Timedelta(hours=1) if step <= pd.Timedelta(minutes=15) else DAY if step < DAY else 7 * DAY
    steps = span // step if step <= DAY and not span % step else 12
    return format_duration(max(min(steps, 60, validation_steps // 2), 1) * step)
