"""From the data and the settings to a dataset that is ready to train on."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from stforecast.config.durations import count_steps, format_duration
from stforecast.config.overrides import reading_of
from stforecast.config.settings import Settings
from stforecast.data.clock import DAY
from stforecast.data.frozen import FrozenRule, has_suspicious_zeros, zeros_advice
from stforecast.data.panel import Flag, Panel
from stforecast.data.sensor_data import SensorData, without_empty_cells
from stforecast.data.splits import Splits, split_steps
from stforecast.errors import InputError, listing
from stforecast.features.dataset import WindowDataset
from stforecast.features.fitted import Features
from stforecast.features.graph import build_graph
from stforecast.features.schema import Schema
from stforecast.features.undated import step_digests
from stforecast.features.windows import Windows

log = logging.getLogger(__name__)

MOST_WINDOW_STEPS = 10_000
_DEFAULT_HISTORY = (12, 96)
_ENSEMBLE_NODES, _MOST_MEMBERS = 150, 3  # few nodes are soon learnt by heart, and leave time for more networks


def prepare(sensor_data: SensorData, settings: Settings) -> WindowDataset:
    """The data's splits and windows, with all features but the leaders fitted to the training period."""
    panel, detected, _ = sensor_data
    splits = split_steps(panel.has_readings(), settings.split)
    panel = without_empty_cells(panel, splits.train.stop)
    targets, past_inputs = _choose_variables(panel, splits, settings.data.targets)
    history, horizon = _window_lengths(panel, splits, settings)
    # A fresh file may be too short to show these, and one without times needs a start of its own.
    learnt = {"dayfirst": detected.dayfirst, "stamps": detected.stamps, **detected.roles, "start": None}
    learnt |= {"since": None, "until": None}
    learnt |= {"angles": panel.of_kind("angle"), "units": ()}  # fresh files speak for their own units
    members = int(np.clip(_ENSEMBLE_NODES // len(panel.nodes), 1, _MOST_MEMBERS))
    schema = Schema.of(
        panel,
        targets,
        past_inputs,
        settings,
        seen_steps=splits.validation.stop,
        seen_digests=""
        if settings.data.dated
        else step_digests(panel.period(range(splits.validation.stop)), targets[0]),
        history=history,
        horizon=horizon,
        reading=reading_of(settings).model_copy(update=learnt),
        model=settings.model.model_copy(update={"members": settings.model.members or members}),
    )
    panel = schema.align(panel)
    frozen = FrozenRule.fit(panel.period(splits.train), settings.data.mask_frozen)
    panel = frozen.flagged(panel, [period.start for period in splits])
    training = panel.period(splits.train)
    features = Features.fit(training, len(targets), frozen, settings.data)
    dataset = WindowDataset.of(Windows(panel, schema, features), splits, settings.split.scored)
    dataset.require_origins()
    for name, period in splits._asdict().items():
        if len(scored := dataset.origins(period)) < (count := len(dataset.all_origins(period))):
            log.info("%d of the %d %s origins are scored (split.scored overrides this).", len(scored), count, name)
    _report_faults(panel, targets, settings.data.missing)
    return dataset.with_node_state(graph=build_graph(training, sensor_data, settings)[0])


def _choose_variables(panel: Panel, splits: Splits, wanted: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    targets = panel.targets_named(wanted)
    is_empty = panel.period(splits.train).counts().sum(axis=0) == 0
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
        history = min(_default_history(step, horizon), max(len(splits.train) // 4, 1))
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


def _default_history(step: pd.Timedelta, horizon: int) -> int:
    """A history as long as the horizon. Hourly readings also get two days, and daily ones two weeks."""
    cycle = DAY if step < DAY else 7 * DAY
    cycles = 2 * cycle // step
    return int(np.clip(max(horizon, cycles * (cycles <= _DEFAULT_HISTORY[1])), *_DEFAULT_HISTORY))


def _report_faults(panel: Panel, targets: Sequence[str], missing: Sequence[str]) -> None:
    counts = panel.counts()
    frozen = counts - panel.counts(without=Flag.FROZEN)
    if frozen.any():
        is_hit, by_node = frozen.any(axis=0), frozen.sum(axis=1)
        log.warning(
            "%s: masked %d frozen readings (%.1f%%) at %d of %d nodes, most at %r. They count as gaps.",
            *(
                listing(np.array(panel.variables)[is_hit], 4),
                frozen.sum(),
                100 * frozen.sum() / counts[:, is_hit].sum(),
            ),
            *(np.count_nonzero(by_node), len(by_node), panel.nodes[by_node.argmax()]),
        )
    if names := [name for name in panel.variables if has_suspicious_zeros(panel, name)]:
        log.warning("%s", zeros_advice(names, missing))
    if len(dead := np.flatnonzero(~counts.any(axis=1))):
        log.warning("%s: no reading at all for %s.", panel.source, listing(panel.nodes[node] for node in dead))
    if len(lacking := np.flatnonzero(counts.any(axis=1) & ~counts[:, : len(targets)].any(axis=1))):
        log.warning(
            "%s: no reading of %s at %s.", panel.source, listing(targets), listing(np.array(panel.nodes)[lacking])
        )
