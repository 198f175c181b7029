"""Noise is called noise, and a real lead is not."""

import math

import numpy as np
import pytest
from scipy import signal, stats

from stforecast.evaluation.ranking import block_length, paired_difference


def test_a_steady_gap_is_clear_however_much_the_errors_swing_together():
    swings = np.random.default_rng(0).exponential(100, (1, 400))
    gap = paired_difference(swings + 2, swings, np.full(400, 4.0), block=20)
    assert gap == pytest.approx((0.5, 0.5, 0.5))
    assert gap.is_clear


def test_origins_weigh_as_many_readings_as_they_have():
    errors, weights = np.array([[10.0, 0.0] * 20]), np.array([1.0, 3.0] * 20)
    assert paired_difference(errors, 0 * errors, weights, block=4).mean == 2.5


def test_the_spread_of_seeds_gives_students_interval():
    ours, theirs = [1.0, 1.4, 1.2], [0.9, 1.1, 1.3]
    errors, rival = (np.repeat(np.array(maes)[:, None], 100, axis=1) for maes in (ours, theirs))
    gap = paired_difference(errors, rival, np.ones(100), block=10)
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_ind(ours, theirs).confidence_interval(0.95))
    assert not gap.is_clear


def test_equal_models_are_seldom_told_apart_though_their_errors_hang_together():
    shocks = np.random.default_rng(0).normal(size=(200, 1, 800))
    gaps = signal.lfilter([1], [1, -0.9], shocks)

    def false_alarms(block, cases):
        return np.mean([paired_difference(gap, 0 * gap, np.ones(800), block).is_clear for gap in gaps[:cases]])

    assert 0.02 <= false_alarms(block_length(800, horizon=12, steps_a_day=288), 200) <= 0.1
    assert false_alarms(1, 20) > 0.4  # as if the origins were independent


def test_too_few_origins_give_no_interval():
    gap = paired_difference(np.full((1, 15), 2.0), np.ones((1, 15)), np.ones(15), block_length(15, 12, 288))
    assert (gap.mean, math.isnan(gap.low), gap.is_clear) == (1, True, False)


@pytest.mark.parametrize(("origins", "expected"), [(10_000, 288), (800, 100), (40, 12)])
def test_a_block_is_a_day_where_eight_of_them_fit_and_never_under_the_horizon(origins, expected):
    assert block_length(origins, horizon=12, steps_a_day=288) == expected
