import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from stforecast.imputation.gaps import Gaps, gap_lengths, idle_steps, interpolated

HOUR = pd.Timedelta("1h")


def drawn(missing, share=0.1, targets=1):
    _, nodes, steps = missing.shape
    chain = csr_array(np.eye(nodes, k=1) + np.eye(nodes, k=-1))
    return Gaps.of(missing, targets, np.zeros(steps, bool), chain).drawn(share, np.random.default_rng(0))


def test_a_gap_at_an_end_counts_twice():
    missing = np.array([1, 1, 0, 1, 0, 1, 1, 1, 0, 1], bool)
    assert gap_lengths(missing).tolist() == [4, 4, 0, 1, 0, 3, 3, 3, 0, 2]


def test_interpolation_is_straight_inside_and_level_at_the_ends():
    lines = interpolated(np.array([[np.nan, 1, np.nan, np.nan, 7, np.nan], [np.nan] * 6]))
    assert lines[0].tolist() == [1, 1, 3, 5, 7, 7]
    assert np.isnan(lines[1]).all()


def test_hidden_readings_have_the_lengths_of_the_real_gaps():
    missing = np.zeros((1, 20, 20_000), bool)
    missing[0, 3, 500:537] = True
    hidden = drawn(missing)
    assert hidden.mean() == pytest.approx(0.1, abs=0.015)
    assert np.mean(gap_lengths(hidden)[hidden] == 37) > 0.35
    assert {1, 2, 3} <= set(gap_lengths(hidden)[hidden])
    assert hidden[0].any(axis=1).all()


def test_an_outage_of_the_whole_network_is_hidden_as_one():
    missing = np.zeros((1, 8, 5000), bool)
    missing[:, :, 100:110] = missing[0, 0, 90:100] = True
    hidden = drawn(missing)[0]
    assert hidden.all(axis=0).sum() * 8 > 0.45 * hidden.sum()


def test_neighbours_that_fail_one_after_another_are_hidden_together():
    missing = np.zeros((1, 8, 5000), bool)
    for node in range(2, 6):
        missing[0, node, 100 + node : 120 + node] = True
    hidden = drawn(missing)[0]
    assert hidden[2:6].all(axis=0).sum() * 4 > 0.55 * hidden.sum()  # 17 of 20 steps, in three quarters of all


@pytest.mark.parametrize("together", [True, False])
def test_other_variables_are_hidden_just_if_they_fail_with_the_target(together):
    missing = np.zeros((2, 4, 3000), bool)
    missing[: 1 + together, 1, 50:60] = True
    target, other = drawn(missing)
    assert target.any()
    assert np.array_equal(other, target & together)


def test_a_late_start_is_hidden_at_the_start():
    missing = np.zeros((1, 40, 2000), bool)
    missing[0, 0, :300] = True
    assert drawn(missing)[0, 1:, :300].all(axis=1).any()


def test_a_record_without_gaps_gets_some_of_up_to_a_day():
    assert drawn(np.zeros((1, 10, 4000), bool)).mean() == pytest.approx(0.1, abs=0.02)


def test_nights_and_weekends_are_idle_but_an_outage_is_not():
    times = pd.date_range("2024-01-01", periods=24 * 7 * 8, freq="1h")
    closed = np.asarray((times.hour < 5) | (times.day_of_week == 6))
    has_readings = ~closed
    has_readings[200:290] = False
    assert np.array_equal(idle_steps(has_readings, times, HOUR), closed)


def test_slots_that_are_empty_by_chance_are_not_idle():
    times = pd.date_range("2024-01-01", periods=24 * 21, freq="1h")
    assert not idle_steps(np.random.default_rng(0).random(len(times)) > 0.4, times, HOUR).any()
