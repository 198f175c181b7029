"""PyG Temporal's signals to our tables, and back."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.names import match_ids
from stforecast.data.readings import read_panel
from stforecast.data.sources import Source
from stforecast.data.tabular.edges import read_edges
from stforecast.data.tabular.sheets import read_sheet
from stforecast.errors import InputError, log_notices
from stforecast.graphs.graph import Graph
from stforecast.interop.pygt import import_pygt

log = logging.getLogger(__name__)


class Tables(NamedTuple):
    readings: pd.DataFrame  # time, node, and a column for each variable
    edges: pd.DataFrame | None  # source, target, weight


class _Labels(NamedTuple):
    times: pd.DatetimeIndex  # of the snapshots, and of the last one's targets
    nodes: tuple[str, ...]
    variables: tuple[str, ...]


def is_signal(data: object) -> bool:
    return hasattr(type(data), "_set_snapshot_count")


def has_times(signal: object) -> bool:
    return hasattr(signal, "labels")


def from_signal(signal: Any, start: str = "2000-01-01", step: str = "1D") -> Tables:
    """Recover the series behind a StaticGraphTemporalSignal. `start` and `step` date one that has no times."""
    return read_signal(signal, start, step)[0]


def read_signal(signal: Any, start: str = "2000-01-01", step: str = "1D") -> tuple[Tables, str | None]:
    """Also return the variable that the signal's targets are about, if they single one out.

    Features that are sliding windows are unrolled. Targets that are no feature's later value become the variable `y`,
    one step after their features, so that forecasting it one step ahead is the signal's own task.
    """
    if not hasattr(signal, "edge_index") or not hasattr(signal, "features") or hasattr(signal, "batches"):
        raise InputError(f"A {type(signal).__name__} cannot be read. Give a StaticGraphTemporalSignal.")
    labels: _Labels | None = getattr(signal, "labels", None)
    values = np.asarray(signal.features, np.float32)
    values = values[..., None] if values.ndim == 2 else values
    if not labels and values.ndim == 3 and _slides(values[:, :, None]):
        values = values[:, :, None]
    if values.ndim == 4:  # [snapshot, node, variable, lag]
        if not _slides(values):
            raise InputError("The signal's windows do not advance one step at a time, so they are not one series.")
        values = np.concatenate([values[0, ..., :-1].transpose(2, 0, 1), values[..., -1]])
    variables = labels.variables if labels else tuple(f"x{index}" for index in range(values.shape[2]))
    values, variables, wanted = _with_targets(values, variables, signal.targets)

    if labels:
        times, nodes = labels.times[: len(values)], labels.nodes
    else:
        log.info("The signal has no times, so it is dated from %s in steps of %s.", start, step)
        times, nodes = pd.date_range(start, periods=len(values), freq=step), tuple(map(str, range(values.shape[1])))
    index = pd.MultiIndex.from_product([times, nodes], names=["time", "node"])
    readings = pd.DataFrame(values.reshape(len(index), -1), index, list(variables)).reset_index()
    if signal.edge_index is None or not np.size(signal.edge_index):
        return Tables(readings, None), wanted
    source, target = np.array(nodes)[np.asarray(signal.edge_index)]
    weight = 1.0 if signal.edge_weight is None else np.asarray(signal.edge_weight)
    return Tables(readings, pd.DataFrame({"source": source, "target": target, "weight": weight})), wanted


def to_signal(data: Source | Sequence[Source], graph: Graph | Source | None = None, **reading: Any) -> Any:
    """A StaticGraphTemporalSignal whose features are one step's readings, and whose targets are the next step's.

    `graph` is a trained model's `graph`, or an edge list. `reading` takes the `data.*` settings. Gaps stay NaN. The
    signal's `labels` hold its times, node ids and variables, also after it is sliced.
    """
    panel, detected = read_panel(data, DataSettings(**reading))
    log_notices(panel.notices)
    if graph is None:
        graph = Graph.without_edges(panel.nodes)
    elif not isinstance(graph, Graph):
        from stforecast.graphs.builders import listed_graph  # scipy is slow to load

        graph = listed_graph(panel.nodes, *read_edges(read_sheet(graph, "edges"), panel.nodes, detected.order))
    edges = match_ids(graph.nodes, panel.nodes)[graph.edges]
    known = (edges >= 0).all(axis=0)
    targets = panel.values[1:, :, 0] if len(panel.variables) == 1 else panel.values[1:]
    signal = _labelled_signal()(edges[:, known], graph.weights[known], list(panel.values[:-1]), list(targets.copy()))
    signal.labels = _Labels(panel.clock.times(np.arange(len(panel))), panel.nodes, panel.variables)
    return signal


def _slides(windows: np.ndarray) -> bool:
    return windows.shape[-1] > 1 and np.array_equal(windows[1:, ..., :-1], windows[:-1, ..., 1:], equal_nan=True)


def _runs_ahead(targets: np.ndarray, series: np.ndarray) -> bool:
    """Whether they are the series, by any lead. As a variable of their own they would show the model its future."""
    shifts = np.flatnonzero(np.isclose(series[: len(series) // 2 + 1], targets[:1], 0, 0, equal_nan=True).all(axis=1))
    return any(np.array_equal(targets[: len(series) - shift], series[shift:], equal_nan=True) for shift in shifts)


def _with_targets(
    values: np.ndarray, variables: tuple[str, ...], targets: Sequence[np.ndarray | None]
) -> tuple[np.ndarray, tuple[str, ...], str | None]:
    if targets[0] is None:
        return values, variables, None
    stacked = np.asarray(targets, np.float32).reshape(len(targets), values.shape[1], -1)
    following = values[len(values) - len(targets) + 1 :]
    if np.array_equal(stacked[:-1], following, equal_nan=True):  # the last ones are a whole further step
        return np.concatenate([values, stacked[-1:]]), variables, None
    first = stacked[:-1, :, 0]
    for index, variable in enumerate(variables):
        if _runs_ahead(first, following[..., index]):
            return values, variables, variable
    if stacked.shape[2] > 1:
        raise InputError("The signal has several targets a node that are not its features' next values. Keep one.")
    y = np.concatenate([np.full((len(values) - len(first), values.shape[1]), np.nan, np.float32), first])
    return np.dstack([values, y]), (*variables, "y"), "y"


def _empty_signal() -> Any:
    return object.__new__(_labelled_signal())


@cache
def _labelled_signal() -> type:
    class LabelledSignal(import_pygt().StaticGraphTemporalSignal):  # type: ignore[misc]
        """Keeps its labels through `temporal_signal_split`, so that nodes are never matched by position."""

        labels: _Labels

        def __reduce__(self) -> tuple[Any, ...]:  # pickle cannot find a class that is made on demand
            return _empty_signal, (), vars(self)

        def __getitem__(self, index: int | slice) -> Any:
            if not isinstance(index, slice):
                return super().__getitem__(index)
            part = LabelledSignal(self.edge_index, self.edge_weight, self.features[index], self.targets[index])
            steps = list(range(self.snapshot_count)[index])
            part.labels = self.labels._replace(times=self.labels.times[steps + [last + 1 for last in steps[-1:]]])
            return part

    return LabelledSignal
