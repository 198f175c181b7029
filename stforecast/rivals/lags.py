"""A table for trees to learn from: a row for each origin, lead and node, with nothing later than its origin."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from stforecast.data.clock import DAY
from stforecast.features.windows import Windows
from stforecast.inference.baselines import week_of
from stforecast.models.batch import Inputs

_LAGS = (1, 2, 3, 6, 12, 24)
_MOST_LEADERS, _MOST_VARIABLES, _MOST_STATICS = 4, 8, 8


class Rows(NamedTuple):
    """Readings are taken as their distance from the node's last one, in the node's own scale."""

    features: np.ndarray  # [row, feature]; NaN is missing
    distances: int  # the first so many features are such distances, which suit a linear model too
    leads: np.ndarray  # [row], from 0
    last: np.ndarray  # [row], scaled
    scale: np.ndarray  # [row]

    def at(self, some: slice) -> "Rows":
        return Rows(self.features[some], self.distances, self.leads[some], self.last[some], self.scale[some])


def rows_of(windows: Windows, origins: np.ndarray, inputs: Inputs, cells: np.ndarray) -> Rows:
    """The rows for the first target at some `cells`, which are flat positions in [origin, lead, node]."""
    schema, nodes, scaler = windows.schema, windows.features.nodes, windows.features.scaler
    history, scale = schema.history, nodes.scale[:, 0]
    readings, usual = inputs.readings.numpy(), inputs.usual.numpy()[..., 0]
    own, usual_before, usual_ahead = readings[..., 0], usual[:, :history, 0], usual[:, history:]
    last = inputs.last.numpy()[:, None, :, 0]
    last = np.where(np.isnan(last), usual_before[:, -1:], last)

    # Every column is [origin, lead, node], or broadcasts to that.
    def between(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return scaler.shorter_way((one - other)[..., None])[..., 0] / scale

    past, anomalies = between(own, last), between(own, usual_before)
    anomaly, trend, slow = anomalies[:, -1:], _mean(past[:, -max(history // 3, 2) :]), _mean(anomalies)
    distances = [past[:, -1 - lag, None] for lag in _LAGS if lag < history]
    distances += [_mean(past[:, -3:]), trend, _mean(past)]
    distances += [between(usual_ahead[:, :, statistic], last) for statistic in range(4)]
    distances += [anomaly, slow]
    for cycle in _cycles(windows):
        leads = np.arange(schema.horizon + 1)
        back = np.maximum(-(-leads // cycle), 1) * cycle  # the latest cycle that is known at the origin
        earlier = between(_earlier(windows, origins[:, None] + leads - back), last)
        distances += [earlier[:, :1], earlier[:, 1:]]
    if scaler.floor[0] == 0:  # a count that has been a tenth over its usual values may stay a tenth over them
        zero = scaler.scale(np.zeros(1, np.float32))
        seen, expected = (_mean(np.where(np.isnan(own), np.nan, part - zero)) for part in (own, usual_before))
        gain = (seen / np.maximum(expected, 1e-6)).clip(0, 3)
        distances.append(between(zero + gain * (usual_ahead[:, :, 1] - zero), last))
    around = _neighbour_means(windows, [last, anomaly, trend, slow])
    distances += [between(around[0], last), *around[1:], _mean(anomaly, axis=2), _mean(trend, axis=2)]
    for leader in nodes.leaders.nodes.T[:_MOST_LEADERS]:
        distances += [anomaly[..., leader], trend[..., leader]]

    others = [last, usual_ahead[:, :, 1], between(usual_ahead[:, :, 1], usual[:, history - 1, None, 1])]
    others += [np.fmax.reduce(past, axis=1, keepdims=True), np.fmin.reduce(past, axis=1, keepdims=True)]
    others += [_mean(abs(np.diff(past[:, -12:], axis=1)))]
    for variable in range(1, min(readings.shape[-1], 1 + _MOST_VARIABLES)):
        series = readings[..., variable]
        others += [series[:, -1:], series[:, -1:] - _mean(series[:, -max(history // 6, 2) :])]
    others += list(np.moveaxis(inputs.future.numpy(), -1, 0)[:_MOST_VARIABLES])
    others += [scale, nodes.moments.mean[:, 0], *nodes.statics.T[:_MOST_STATICS]]
    others += [np.arange(schema.horizon)[:, None], *_calendar(windows, origins)]

    shape = len(origins), schema.horizon, len(schema.nodes)

    def at_cells(column: np.ndarray) -> np.ndarray:
        whole = np.broadcast_to(column, shape)
        return whole.ravel() if len(cells) == whole.size else whole[index]

    index = np.unravel_index(cells, shape)
    features = np.empty((len(distances) + len(others), len(cells)), np.float32)
    for row, column in zip(features, distances + others, strict=True):
        row[:] = at_cells(column)
    return Rows(features.T, len(distances), index[1], at_cells(last), at_cells(scale))


def _mean(values: np.ndarray, axis: int = 1) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the mean of nothing is missing
        return np.nanmean(values, axis=axis, keepdims=True)


def _cycles(windows: Windows) -> list[int]:
    """The steps in a day and in a week, where the training period repeats them."""
    week, step = week_of(windows), windows.schema.clock.step
    cycles = [DAY // step if week and not DAY % step else 0, week]
    return [cycle for cycle in cycles if 1 < cycle < windows.schema.seen_steps / 2]


def _earlier(windows: Windows, steps: np.ndarray) -> np.ndarray:
    """The first target's scaled readings [..., node] at steps that may lie before the data."""
    scaled = windows.features.scaler.scale(windows.readings(steps.clip(min=0))[..., :1])[..., 0]
    return np.where(steps[..., None] < 0, np.nan, scaled)


def _neighbour_means(windows: Windows, columns: list[np.ndarray]) -> np.ndarray:
    """The weighted means [column, origin, 1, node] of columns [origin, 1, node], over the neighbours with a value."""
    graph, values = windows.features.nodes.graph, np.stack(columns)
    links = csr_array((graph.weights.astype(np.float32), tuple(graph.edges[::-1])), shape=(len(graph.nodes),) * 2)
    by_node = values.reshape(-1, len(graph.nodes)).T
    with np.errstate(invalid="ignore"):
        return ((links @ np.nan_to_num(by_node)) / (links @ np.isfinite(by_node))).T.reshape(values.shape)


def _calendar(windows: Windows, origins: np.ndarray) -> list[np.ndarray]:
    """Each forecast's time of day, kind of day and day of the year, and its origin's kind of day, where they count."""
    calendar, steps = windows.features.calendar, origins[:, None] + np.arange(windows.schema.horizon + 1)
    kinds, slots = np.divmod(windows.slots[steps][..., None], calendar.slots)
    columns = [slots[:, 1:], kinds[:, 1:], kinds[:, :1]]
    if calendar.yearly:
        days = windows.schema.local_times(windows.panel.clock, steps.ravel()).day_of_year.to_numpy()
        columns.append(days.reshape(*steps.shape, 1)[:, 1:])
    return columns
