"""From settings and files to examples that are ready to train on."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stforecast.config.durations import count_steps, format_duration
from stforecast.config.overrides import reading_of
from stforecast.config.settings import Settings
from stforecast.data.clock import DAY
from stforecast.data.frozen import has_suspicious_zeros
from stforecast.data.panel import Panel
from stforecast.data.sensor_data import SensorData, without_empty_cells
from stforecast.data.sentinels import implausible_markers, levels_of
from stforecast.data.splits import Splits, split_steps
from stforecast.errors import InputError, listing
from stforecast.features.dataset import Examples
from stforecast.features.schema import Schema
from stforecast.features.statics import encode_statics
from stforecast.features.statistics import Statistics
from stforecast.features.undated import step_digests
from stforecast.features.windows import Windows

log = logging.getLogger(__name__)

MOST_WINDOW_STEPS = 10_000
_USUAL_HISTORY = (12, 96)
_ENSEMBLE_NODES, _MOST_MEMBERS = 150, 3  # few nodes are soon learnt by heart, and leave time for more networks


def prepare(sensor_data: SensorData, settings: Settings) -> Examples:
    panel, detected, _ = sensor_data
    splits = split_steps(panel.has_readings(), settings.split)
    panel = without_empty_cells(panel, splits.train.stop)
    targets, past_inputs = _choose_variables(panel, splits, settings.data.targets)
    variables = targets + past_inputs + panel.future
    history, horizon = _window_lengths(panel, splits, settings)
    places = None if panel.grid else panel.coordinates
    # A fresh file may be too short to show these, and one without times needs a start of its own.
    node = settings.data.node or detected.joined_node
    learnt = {"dayfirst": detected.dayfirst, "angles": detected.angles, "node": node, "start": None}
    members = int(np.clip(_ENSEMBLE_NODES // len(panel.nodes), 1, _MOST_MEMBERS))
    seen = panel.values[: splits.validation.stop, :, panel.variables.index(targets[0])]
    schema = Schema(
        nodes=panel.nodes,
        targets=targets,
        past_inputs=past_inputs,
        future_inputs=panel.future,
        units={name: unit for name, unit in panel.units.items() if name in variables},
        markers={name: _markers(sensor_data, name, splits.train.stop) for name in variables},
        levels={name: level for name, level in panel.levels.items() if name in targets},
        grid=panel.grid,
        places=np.where(np.isnan(places.points), None, places.points).tolist() if places else (),  # type: ignore[call-overload]
        geographic=bool(places and places.geographic),
        start=panel.clock.start.isoformat(),
        zone=panel.clock.zone,
        calendar=panel.clock.calendar,
        step_microseconds=panel.clock.step // pd.Timedelta(microseconds=1),
        seen_steps=splits.validation.stop,
        seen_digests="" if settings.data.dated else step_digests(seen),
        history=history,
        horizon=horizon,
        quantiles=settings.forecast.quantiles,
        reading=reading_of(settings).model_copy(update=learnt),
        model=settings.model.model_copy(update={"members": settings.model.members or members}),
        seed=settings.train.seed,
    )
    panel = schema.align(panel)
    training = replace(panel, values=panel.values[: splits.train.stop])
    statics = encode_statics(pd.DataFrame() if panel.facts is None else panel.facts, settings.data.static)
    if statics:
        log.info("Static inputs: %s (data.static overrides this).", listing(statics))
    statistics = Statistics.fit(training, len(targets), detected.angles, settings.data, list(statics.values()))
    examples = Examples(Windows(panel, schema, statistics), splits)
    for name, period in splits._asdict().items():
        if period and not len(examples.origins(period)):
            raise InputError(
                f"{panel.source}: the {name} period, {panel.clock.label(period.start)} to "
                f"{panel.clock.label(period.stop - 1)}, has no window with readings of {listing(targets)} to score. "
                "Change split.val or split.test, or give more data."
            )
    _report_faults(panel, statistics)
    return examples


def _markers(sensor_data: SensorData, variable: str, training_steps: int) -> tuple[float, ...]:
    """The numbers to take for gaps in fresh data: those that were, and any usual one far from the training readings."""
    readings = sensor_data.panel.values[:training_steps, :, sensor_data.panel.variables.index(variable)]
    unseen = np.setdiff1d(implausible_markers(levels := levels_of([readings])), levels.values)
    return tuple(sorted({*unseen.tolist(), *sensor_data.detected.sentinels.get(variable, ())}))


def _choose_variables(panel: Panel, splits: Splits, wanted: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    targets = panel.targets_named(wanted)
    is_empty = np.isnan(panel.values[: splits.train.stop]).all(axis=(0, 1))
    empty = [
        name
        for name, flag in zip(panel.variables, is_empty, strict=True)
        if flag and name not in (*targets, *panel.future)
    ]
    if empty:
        log.warning("%s: left out %s, with no reading in the training period.", panel.source, listing(empty))
    others = tuple(name for name in panel.variables if name not in (*targets, *empty, *panel.future))
    return (targets, others) if targets else (others, ())


def _window_lengths(panel: Panel, splits: Splits, settings: Settings) -> tuple[int, int]:
    step, forecast = panel.clock.step, settings.forecast
    horizon = count_steps("The horizon", forecast.horizon, step)
    if forecast.history:
        history = count_steps("The history", forecast.history, step)
    else:
        history = min(_usual_history(step, horizon), max(len(splits.train) // 4, 1))
    if max(history, horizon) > MOST_WINDOW_STEPS:
        raise InputError(f"History and horizon are limited to {MOST_WINDOW_STEPS:,} steps. Set a longer data.step.")

    shares = (1 - settings.split.val - settings.split.test, settings.split.val, settings.split.test)
    needs = list(zip(splits, (history + horizon, horizon, horizon), shares, strict=True))
    if any(share and len(period) < need for period, need, share in needs):
        total = max(int(np.ceil((need + 1) / share)) for _, need, share in needs if share)
        raise InputError(
            f"{panel.source}: {len(panel)} steps are too few for a history of {history} and a horizon of {horizon} "
            f"in each split, which take {total} ({format_duration(total * step)}). "
            "Give more data, or shorten --horizon or --history."
        )
    return history, horizon


def _usual_history(step: pd.Timedelta, horizon: int) -> int:
    """As long as the horizon. Hourly readings also get two days, and daily ones two weeks."""
    cycle = DAY if step < DAY else 7 * DAY
    cycles = 2 * cycle // step
    return int(np.clip(max(horizon, cycles * (cycles <= _USUAL_HISTORY[1])), *_USUAL_HISTORY))


def _report_faults(panel: Panel, statistics: Statistics) -> None:
    frozen = statistics.frozen.mask(panel.values, whole=True)
    for index, name in enumerate(panel.variables):
        values, by_node = panel.values[:, :, index], frozen[:, :, index].sum(axis=0)
        if by_node.any():
            log.warning(
                "%r: masked %d frozen readings (%.1f%%) at %d of %d nodes, most at %r. They count as gaps.",
                *(name, by_node.sum(), 100 * by_node.sum() / np.count_nonzero(~np.isnan(values))),
                *(np.count_nonzero(by_node), len(by_node), panel.nodes[by_node.argmax()]),
            )
        if has_suspicious_zeros(values):
            log.warning('%r has long runs of zeros. If they mark gaps, add --set "data.missing=[%s=0]".', name, name)
    if len(dead := np.flatnonzero(np.isnan(panel.values).all(axis=(0, 2)))):
        log.warning("%s: no reading at all for %s.", panel.source, listing(panel.nodes[node] for node in dead))
