"""The nodes' state takes in more readings and more nodes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, read

from stforecast.config.settings import DataSettings
from stforecast.data import panel as panels
from stforecast.data.frozen import FrozenRule
from stforecast.features.fitted import Features
from stforecast.features.node_state import NodeState
from stforecast.graphs.builders import nearest_graph
from stforecast.graphs.leaders import Leaders

COUNTS = np.random.default_rng(0).poisson([50, 100, 200, 400], (960, 4)).astype(float)
COUNTS[np.random.default_rng(1).random(COUNTS.shape) < 0.1] = np.nan
FACTS = pd.DataFrame({"height": [1, 2, 3, 12], "road": ["a", "b", "a", "c"]})


@pytest.fixture
def panel():
    return replace(read(long_table("ABCD", "1h", count=COUNTS)), facts=FACTS)


def fitted(panel):
    return Features.fit(panel, 1, FrozenRule.fit(panel), DataSettings(static=["height", "road"]))


def state_of(panel, features):
    return NodeState.fit(panel, 1, FrozenRule.fit(panel), features.scaler, features.calendar, features.nodes.encoders)


def test_moments_are_those_of_the_whole_array_however_it_is_cut(panel, monkeypatch):
    monkeypatch.setattr(panels, "_READINGS_AT_ONCE", 4 * 7)
    assert len(list(panel.blocks())) == 138
    moments = panel.moments()
    assert moments.mean[:, 0] == pytest.approx(np.nanmean(COUNTS, axis=0))
    assert moments.variance[:, 0] == pytest.approx(np.nanvar(COUNTS, axis=0))
    assert moments.pooled().variance == pytest.approx(np.nanvar(COUNTS))
    assert (moments.pooled().lowest, moments.pooled().highest) == (np.nanmin(COUNTS), np.nanmax(COUNTS))


def test_a_merged_state_is_that_of_both_periods(panel):
    features = fitted(panel.period(range(720)))
    merged = features.nodes.merged(state_of(panel.period(range(720, 960)), features), features.scaler)
    assert merged.scale[:, 0] == pytest.approx(np.nanstd(COUNTS, axis=0) / features.scaler.spread)
    means = features.scaler.restore(merged.usual.table[:, 0, :, :, None])[..., 0, 0]
    assert means == pytest.approx(np.nanmean(COUNTS.reshape(40, 24, 4), axis=0), rel=2e-3)


def test_a_new_node_is_encoded_as_the_others_were_and_leaves_them_as_they_are(panel):
    features = fitted(panel.of_nodes(np.arange(3))).with_node_state(
        leaders=Leaders(np.array([[1], [2], [0]]), np.ones((3, 2, 1)))
    )
    graph = nearest_graph(panel.nodes, np.array([[0.0, 0], [3, 0], [6, 0], [9, 0]]), False, 1)
    state = features.nodes.extended(state_of(panel.of_nodes(np.array([3])), features), graph, features.scaler)
    assert state.statics.tolist() == [[-1, 1, 0], [0, 0, 1], [1, 1, 0], [4, 0, 0]]
    assert state.scale[3, 0] == pytest.approx(np.nanstd(COUNTS[:, 3]) / features.scaler.spread[0])
    assert np.array_equal(state.usual.table[:, :, :3], features.nodes.usual.table)
    assert (state.leaders.nodes.ravel().tolist(), state.graph.kernel_width) == ([1, 2, 0, 3], 3)
