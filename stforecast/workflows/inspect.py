"""What the data holds, what is wrong with it, and how to train on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration
from stforecast.config.overrides import resolve_call
from stforecast.config.settings import Settings
from stforecast.data.clock import DAY
from stforecast.data.frozen import FrozenRule, has_suspicious_zeros
from stforecast.data.panel import Panel
from stforecast.data.sensor_data import SensorData, read_sources, without_empty_cells
from stforecast.data.sources import Source
from stforecast.data.splits import split_steps
from stforecast.features.graph import build_graph
from stforecast.graphs.graph import Graph

_GAPS_LISTED = 5
_READINGS_AT_ONCE = 4_000_000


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
    variables = {name: _variable(sensor_data, name, splits.train.stop, settings) for name in panel.variables}
    wanted = panel.targets_named(settings.data.targets)
    target = wanted[0] if wanted else _likely_target(panel, variables, splits.train.stop)
    position = panel.variables.index(target)
    training = without_empty_cells(replace(panel, values=panel.values[: splits.train.stop]), splits.train.stop)
    training = replace(training, values=training.values[:, :, position, None], variables=(target,))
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
        "gaps": _gaps(panel, has_readings),
        "dead_nodes": [panel.nodes[node] for node in np.flatnonzero(np.isnan(np.fmax.reduce(panel.values, (0, 2))))],
        "variables": variables,
        "graph": _graph(*build_graph(training, sensor_data, settings)),
        "suggested": {"target": target, "horizon": _likely_horizon(clock.step, len(splits.validation))},
    }


def _variable(sensor_data: SensorData, name: str, training_steps: int, settings: Settings) -> dict[str, Any]:
    panel = sensor_data.panel
    values = panel.values[:, :, panel.variables.index(name)]
    by_node, total = _counts_and_total(values)
    count = int(by_node.sum())
    frozen = np.zeros(len(panel.nodes), int)
    if settings.data.mask_frozen and name not in panel.future:
        rule = FrozenRule.fit(values[:training_steps, :, None], panel.clock.step)
        frozen = rule.mask(values[:, :, None], whole=True).sum(axis=(0, 2))
    return {
        "observed": count,
        "missing_share": 1 - count / values.size,
        "mean": total / count if count else None,
        "min": float(f"{np.fmin.reduce(values, None):.7g}") if count else None,
        "max": float(f"{np.fmax.reduce(values, None):.7g}") if count else None,
        "unit": panel.units.get(name),
        "is_angle": name in sensor_data.detected.angles,
        "dead_nodes": [panel.nodes[node] for node in np.flatnonzero(by_node == 0)],
        "frozen": {panel.nodes[node]: int(frozen[node]) for node in np.argsort(-frozen, kind="stable") if frozen[node]},
        "sentinels": {f"{marker:.7g}": times for marker, times in sensor_data.detected.sentinels.get(name, {}).items()},
        "suspicious_zeros": has_suspicious_zeros(values),
    }


def _counts_and_total(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Each node's number of readings, and the sum of them all. In slabs, as the data may fill most of the memory."""
    slabs = np.array_split(values, values.size // _READINGS_AT_ONCE + 1)
    counts = np.sum([np.count_nonzero(~np.isnan(slab), axis=0) for slab in slabs], axis=0)
    return counts, float(sum(np.nansum(slab, dtype=float) for slab in slabs))


def _gaps(panel: Panel, has_readings: np.ndarray) -> dict[str, Any]:
    """Stretches without a reading at any node."""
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


def _likely_target(panel: Panel, variables: dict[str, dict[str, Any]], training_steps: int) -> str:
    """Speed or temperature, which is what most people come for, and otherwise the best observed."""

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        about, folded = variables[name], name.casefold()
        is_trainable = not np.isnan(panel.values[:training_steps, :, panel.variables.index(name)]).all()
        is_usual = "temp" in folded or folded in ("speed", "t", "t2m", "tas", "tmpc")
        return is_trainable and name not in panel.future, about["min"] != about["max"], is_usual, about["observed"]

    return max(variables, key=rank)


def _likely_horizon(step: pd.Timedelta, validation_steps: int) -> str:
    span = pd.Timedelta(hours=1) if step <= pd.Timedelta(minutes=15) else DAY if step < DAY else 7 * DAY
    steps = span // step if step <= DAY and not span % step else 12
    return format_duration(max(min(steps, 60, validation_steps // 2), 1) * step)
