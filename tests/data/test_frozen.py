import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table, read

from stforecast.data.clock import Clock
from stforecast.data.frozen import FrozenRule, has_suspicious_zeros
from stforecast.data.panel import Flag, Panel

STEP = pd.Timedelta("5min")


def varying(steps=2000, nodes=3):
    return np.random.default_rng(0).normal(20, 3, (steps, nodes)).astype(np.float32)


def masked(values, whole=True):
    panel = Panel(values[:, :, None], Clock(pd.Timestamp("2024-03-01"), STEP), tuple("ABC"), ("x",))
    flags = FrozenRule.fit(panel.period(range(1400))).flagged(panel).flags[:, :, 0]
    return (flags & (Flag.FROZEN if whole else Flag.KNOWN_FROZEN)).astype(bool)


@pytest.mark.parametrize("nodes", [[1], [0, 1, 2]], ids=["alone", "whole network"])
def test_targets_lose_a_whole_freeze_and_inputs_lose_it_after_two_hours(nodes):
    values = varying()
    values[500:600, nodes] = values[500, nodes]
    expected = np.zeros(values.shape, bool)
    expected[523:600, nodes] = True
    assert (masked(values, whole=False) == expected).all()
    expected[500:523, nodes] = True
    assert (masked(values) == expected).all()


def test_gaps_do_not_hide_a_freeze():
    values = varying()
    values[500:600, 0] = 21
    values[505:600:10, 0] = np.nan
    assert masked(values).sum() == 90


def test_a_freeze_at_a_record_high_is_not_a_cap():
    values = varying()
    values[500:600, 0] = 99
    assert masked(values).sum() == 100


@pytest.mark.parametrize("kind", ["dry spell", "capped speed", "constant", "slow sensor"])
def test_ordinary_repeats_are_kept(kind):
    values = varying()
    if kind == "dry spell":
        values[100:900] = 0
    elif kind == "capped speed":
        values = values.clip(max=24)
        values[1500:1700] = 24
    elif kind == "constant":
        values[:] = 7
    else:
        values[:, 0] = values[::40, 0].repeat(40)
    assert not masked(values).any()


def test_a_freeze_is_judged_from_within_its_split_and_reported(caplog):
    values = varying()
    values[1590:1700, 0] = 21  # ten steps before the test period starts
    dataset = dataset_of(long_table("ABC", x=values))
    assert np.flatnonzero(np.isnan(dataset.windows.truth(slice(None)))[:, 0]).tolist() == list(range(1600, 1700))
    assert "masked 100 frozen readings (1.7%) at 1 of 3 nodes, most at 'A'" in caplog.text
    assert not np.isnan(
        dataset_of(long_table("ABC", x=values), {"data.mask_frozen": False}).windows.truth(slice(None))
    ).any()


def test_long_runs_of_zeros_get_a_notice_in_speeds_but_not_in_rain(caplog):
    speed = varying() + 40
    speed[300:340, 1] = 0
    rain = np.random.default_rng(0).exponential(0.5, speed.shape).round(1) * (np.arange(2000) % 200 < 30)[:, None]
    dataset_of(long_table("ABC", speed=speed, rain=rain))
    assert "'speed' has long runs of zeros" in caplog.text
    assert not has_suspicious_zeros(read(long_table("ABC", rain=rain)), "rain")


def test_hindsight_does_not_reach_into_an_earlier_split():
    values = varying()
    values[1390:1500, 0] = 7  # known to be frozen from its 24th reading, at step 1,413
    panel = Panel(values[:, :, None], Clock(pd.Timestamp("2024-03-01"), STEP), tuple("ABC"), ("x",))
    rule = FrozenRule.fit(panel.period(range(1000)))
    for split_start, first in ((1400, 1400), (1420, 1390)):
        assert np.flatnonzero(rule.flagged(panel, [split_start]).flags[:, 0, 0]).tolist() == list(range(first, 1500))
