"""The choice of each node's leaders, from the training period."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from stforecast.data.progress import in_threads
from stforecast.data.store.panel import StoredPanel
from stforecast.features.dataset import WindowDataset
from stforecast.features.normality import mixed_share
from stforecast.graphs.leaders import Leaders, Regression, find_leaders

log = logging.getLogger(__name__)

_MOST_ORIGINS, _FEWEST_ORIGINS = 8192, 1024
_MOST_READINGS = 2_000_000
_MIXING_CREDIT = 0.5  # more origins count as independent where windows are mixed, since luck then does less harm


def choose_leaders(dataset: WindowDataset) -> Leaders:
    """The leaders of each node's first target, or none where the model has no use for them or they may be luck."""
    windows = dataset.windows
    model, graph = windows.schema.model, windows.features.nodes.graph
    history, horizon, nodes = windows.schema.history, windows.schema.horizon, len(graph.nodes)
    has_exchange = model.embedding == "rich" and model.decoder == "direct"
    if not (has_exchange and model.leaders and len(graph.weights)):
        return Leaders.none(nodes)
    origins = dataset.origins(dataset.splits.train)
    most = np.clip(_MOST_READINGS // nodes, _FEWEST_ORIGINS, _MOST_ORIGINS)
    independent = min(len(origins) / max(horizon / (1 + _MIXING_CREDIT * mixed_share(dataset)), 1), most)
    origins = np.sort(np.random.default_rng(0).permutation(origins)[:most])
    scaler = windows.features.scaler

    def reading(lead: int) -> np.ndarray:
        return scaler.scale(windows.truth(origins + max(lead, 1 - history))[..., :1])

    def since(lead: int) -> np.ndarray:
        change = reading(lead)
        change -= now
        change = scaler.shorter_way(change)
        change[np.isnan(change)] = 0
        return change[..., 0].T

    now, third = reading(0), max(horizon // 3, 1)
    ahead = np.unique(np.linspace(1, min(2 * third, horizon), 8).round().astype(int))
    leads = sorted({-third, -1, -2 * third, -horizon, *ahead.tolist()})
    each: Callable[..., Iterable[Any]] = map
    if isinstance(windows.panel, StoredPanel):
        each = partial(in_threads, "Choosing leaders")
    changes = dict(zip(leads, each(since, leads), strict=True))
    level, trend, change = (
        np.nan_to_num(now)[..., 0].T,
        -changes[-third],
        np.mean([changes.pop(lead) for lead in ahead], axis=0),
    )
    # Only the means are kept, and not the tables that they are a view of.
    usual = [windows.usual(origins + lead)[:, 0, :, 0].copy().T for lead in (0, third, ahead[-1])]
    own = [np.ones_like(level), level, trend, changes[-1], changes[-2 * third], changes[-horizon], *usual]
    regression = Regression(change, np.stack(own, axis=1), np.stack([level, trend]))
    leaders = find_leaders(regression, graph, model.leaders, each)
    if leaders.beat_chance(independent):
        return leaders
    log.info("The training period shows no leaders that beat chance, so nodes hear each other only over the graph.")
    return Leaders.none(nodes)
