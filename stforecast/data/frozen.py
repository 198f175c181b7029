"""Frozen runs: where a sensor repeats one value although it normally varies."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stforecast.data.panel import Flag, Panel
from stforecast.data.store.frozen import with_frozen_flags
from stforecast.data.store.panel import SAMPLED_CELLS, StoredPanel
from stforecast.errors import listing

_SHORTEST_FREEZE = pd.Timedelta(hours=2)
_FEWEST_STEPS = 6
_RUNS_TO_JUDGE = 20  # with fewer changes than this, a series is not known to vary
_VISITS_TO_REST = 3
_NODES_AT_ONCE = 32
_READINGS_SAMPLED = 1_000_000
_NEVER = np.iinfo(np.int64).max


class FrozenRule(NamedTuple):
    """A run of `limit` equal readings is frozen, unless it sits where the sensor can really rest.

    Sensors rest at zero (dry spells, calm nights) and at an extreme that they keep returning to (capped speeds).
    """

    limit: np.ndarray  # [node, variable]
    rests: np.ndarray  # [node, variable, 2]: the resting floor and cap, or NaN

    @classmethod
    def fit(cls, training: Panel, is_wanted: bool = True) -> Self:
        """The rule for a training period, from how long its readings normally stay equal."""
        values, shape = training.sample().values, training.shape[1:]
        ends = np.stack(training.moments()[-2:], axis=-1) if len(values) < len(training) else None
        rule = cls(np.full(shape, _NEVER), np.full((*shape, 2), np.nan, np.float32))
        shortest = max(_FEWEST_STEPS, _SHORTEST_FREEZE // training.clock.step)
        for variable, name in enumerate(training.variables):
            if not is_wanted or name in training.future:
                continue
            # Quantiles over runs, not readings, so that a freeze counts once however long it lasts.
            own = np.full((values.shape[1], 2), np.nan)
            extremes = np.zeros((values.shape[1], 2), np.float32)
            visits = np.zeros((values.shape[1], 2), int)
            for node, (_, levels, lengths) in enumerate(_runs(values[:, :, variable])):
                if len(levels):
                    extremes[node] = (levels.min(), levels.max()) if ends is None else ends[node, variable]
                    visits[node] = [max(np.count_nonzero(levels == end), 1) for end in extremes[node]]
                if len(moving := lengths[levels != 0]) >= _RUNS_TO_JUDGE:
                    own[node] = np.quantile(moving, [0.9, 0.99])
            if np.isnan(own).all():
                continue
            limit = np.fmax(3 * np.nanmedian(own[:, 1]), 6 * own[:, 0])
            rule.limit[:, variable] = np.maximum(np.ceil(limit), shortest)
            for side in range(2):
                # A cap that several sensors share, such as 100 % humidity, counts all of their visits.
                _, group = np.unique(extremes[:, side], return_inverse=True)
                is_rest = np.bincount(group, visits[:, side])[group] >= _VISITS_TO_REST
                rule.rests[is_rest, variable, side] = extremes[is_rest, side]
        return rule

    def flagged(self, panel: Panel, split_starts: Sequence[int] = ()) -> Panel:
        """The panel with its frozen readings flagged.

        A run is known to be frozen from its `limit`-th reading on. Hindsight goes back to the start of the run, but
        not into an earlier split, which must not depend on what comes after it.
        """
        if isinstance(panel, StoredPanel):
            return with_frozen_flags(panel, self.limit, self.rests, split_starts)
        flags, starts = np.zeros(panel.shape, np.uint8), np.array([0, *split_starts])
        for variable in range(panel.shape[2]):
            series = panel.values[:, :, variable]
            nodes = _repeating(series, self.limit[:, variable])
            for node, (observed, levels, lengths) in zip(nodes, _runs(series, nodes), strict=True):
                limit, ends = self.limit[node, variable], np.cumsum(lengths)
                for run in np.flatnonzero((lengths >= limit) & (levels != 0)):
                    if levels[run] not in self.rests[node, variable]:
                        steps = observed[ends[run] - lengths[run] : ends[run]]
                        flags[steps[steps >= starts[starts <= steps[limit - 1]].max()], node, variable] = Flag.FROZEN
                        flags[steps[limit - 1 :], node, variable] = Flag.FROZEN | Flag.KNOWN_FROZEN
        return replace(panel, flags=flags if panel.doubts is None else flags | panel.doubts)


def has_suspicious_zeros(panel: Panel, name: str) -> bool:
    """Whether a variable's readings that are otherwise well above zero drop into long runs of it, at any hour.

    A calm or a dusk is reached by way of low readings, and a night or a closing time ends at the same hour.
    """
    if isinstance(panel, StoredPanel):
        panel = panel.few_nodes() if panel.values.size > SAMPLED_CELLS else panel.loaded()
    values, step = panel.series(name), panel.clock.step
    sample = values.flat[:: values.size // _READINGS_SAMPLED | 1]
    if name in panel.of_kind("angle") or np.fmin.reduce(values, None) != 0 or not len(moving := sample[sample > 0]):
        return False
    lowest, low, middle = np.quantile(moving, [0.05, 0.15, 0.5])
    if lowest < 0.2 * middle or lowest <= 3 * np.diff(np.unique(moving), prepend=0).min():
        return False
    before, ends = [], []
    for observed, levels, lengths in _runs(values):
        runs = np.flatnonzero((levels == 0) & (lengths >= _FEWEST_STEPS))
        before += levels[runs[runs > 0] - 1].tolist()
        ends += observed[np.cumsum(lengths)[runs] - 1].tolist()
    days = np.unique(ends) * (step / pd.Timedelta(days=1))
    is_daily = len(days) > 2 and step < pd.Timedelta(days=1) and abs(np.exp(2j * np.pi * days).mean()) > 0.8
    return bool(before and np.median(before) > low and not is_daily)


def zeros_advice(names: Sequence[str], missing: Sequence[str]) -> str:
    """What to tell of suspicious zeros. The setting names its variables, since zero is a reading in the others."""
    setting = shlex.quote(
        f"data.missing={json.dumps([*missing, *(f'{name}=0' for name in names)], ensure_ascii=False)}"
    )
    return f"{listing(names)} has long runs of zeros. Only if they mark gaps, add --set {setting}"


def _repeating(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The nodes of [time, node] that may have a run of their limit. In a request for one forecast, few do."""
    if values.size > _READINGS_SAMPLED:
        return np.flatnonzero(limits <= len(values))
    changes = np.count_nonzero(np.abs(np.diff(values, axis=0)) > 0, axis=0)
    return np.flatnonzero(limits <= len(values) - changes)


def _runs(values: np.ndarray, nodes: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each node of [time, node]: its observed steps, and the level and length of each run. Gaps end no run."""
    # A node's readings lie far apart in memory, so a few nodes at a time are gathered first.
    nodes = np.arange(values.shape[1]) if nodes is None else nodes
    blocks = (values[:, nodes[at : at + _NODES_AT_ONCE]].T.copy() for at in range(0, len(nodes), _NODES_AT_ONCE))
    for series in chain.from_iterable(blocks):
        observed = np.flatnonzero(~np.isnan(series))
        readings = series[observed]
        starts = np.flatnonzero(np.diff(readings, prepend=np.nan) != 0)
        yield observed, readings[starts], np.diff(starts, append=len(readings))
