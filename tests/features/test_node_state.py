"""The nodes' state takes in more readings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, read

from stforecast.config.settings import DataSettings
from stforecast.data import panel as panels
from stforecast.data.frozen import FrozenRule
from stforecast.data.moments import Moments
from stforecast.features.fitted import Features

COUNTS = np.random.default_rng(0).poisson([50, 100, 200, 400], (960, 4)).astype(float)
COUNTS[np.random.default_rng(1).random(COUNTS.shape) < 0.1] = np.nan
FACTS = pd.DataFrame({"height": [1, 2, 3, 12], "road": ["a", "b", "a", "c"]})


@pytest.fixture
def panel():
    return replace(read(long_table("ABCD", "1h", count=COUNTS)), facts=FACTS)


def fitted(panel):
    return Features.fit(panel, 1, FrozenRule.fit(panel), DataSettings(static=["height", "road"]))


def test_moments_are_those_of_the_whole_array_however_it_is_cut(panel, monkeypatch):
    monkeypatch.setattr(panels, "_READINGS_AT_ONCE", 4 * 7)
    assert len(list(panel.blocks())) == 138
    moments = panel.moments()
    assert moments.mean[:, 0] == pytest.approx(np.nanmean(COUNTS, axis=0))
    assert moments.variance[:, 0] == pytest.approx(np.nanvar(COUNTS, axis=0))
    assert moments.pooled().variance == pytest.approx(np.nanvar(COUNTS))
    assert (moments.pooled().lowest, moments.pooled().highest) == (np.nanmin(COUNTS), np.nanmax(COUNTS))


@pytest.mark.parametrize("first", [0, 500, 720])
def test_merged_moments_are_those_of_both_periods_however_many_old_readings_are_at_hand(panel, first):
    features = fitted(panel.period(range(720)))
    merged = features.nodes.merged(panel.period(range(first, 960)), 720 - first, not first, features.scaler, True)
    assert merged.moments.counts[:, 0].tolist() == np.isfinite(COUNTS).sum(axis=0).tolist()
    assert merged.scale[:, 0] == pytest.approx(np.nanstd(COUNTS, axis=0) / features.scaler.spread)
    assert merged.moments.highest[:, 0].tolist() == np.nanmax(COUNTS, axis=0).tolist()


@pytest.mark.parametrize("is_whole", [True, False])
def test_stand_ins_give_way_to_the_whole_record_alone_and_the_scale_stays(panel, is_whole):
    features = fitted(panel.period(range(720)))
    none = np.zeros((4, 1))
    state = replace(features.nodes, moments=Moments(none.astype(int), none, none, none - 1000, none + 100))
    merged = state.merged(panel, 720, is_whole, features.scaler, rescales=False)
    assert np.array_equal(merged.scale, state.scale) and np.array_equal(merged.centre, state.centre)
    assert merged.moments.counts.any() == is_whole
    assert merged.moments.lowest[:, 0].tolist() == (np.nanmin(COUNTS, axis=0).tolist() if is_whole else [-1000] * 4)
    assert merged.moments.highest[3, 0] == np.nanmax(COUNTS[:, 3])
