"""The scores of distributions and chances, against the library scoringrules and against arithmetic."""

import numpy as np
import pytest
import scoringrules

from stforecast.evaluation.probabilistic import EventScores, chance, crps
from stforecast.inference.marginals import bin_means

RANDOM = np.random.default_rng(0)


def test_the_crps_is_that_of_scoringrules():
    values, truth = np.sort(RANDOM.exponential(size=(50, 20))), RANDOM.exponential(size=50)
    assert crps(values, truth) == pytest.approx(scoringrules.crps_ensemble(truth, values, estimator="nrg"))


def test_twenty_bins_stand_for_a_normal_law():
    values, truth = bin_means(np.sort(RANDOM.normal(size=200_000)), 20), RANDOM.normal(size=500)
    assert crps(values, truth).mean() == pytest.approx(scoringrules.crps_normal(truth, 0, 1).mean(), rel=0.005)


def test_bins_keep_the_mean_and_leave_equal_values_as_they_are():
    assert bin_means(np.array([0.1, 0.1, 0.1, 1.1, 5.1]), 2).tolist() == pytest.approx([0.1, 2.5])
    assert (bin_means(np.full(7, 0.1, np.float32), 500) == np.float32(0.1)).all()


def test_a_reading_on_the_threshold_is_neither_above_nor_below():
    values = np.float32([0.1, 0.3, 0.3, 0.5])
    assert (chance(values, "above", 0.3), chance(values, "below", 0.3)) == (0.25, 0.25)


def test_an_events_scores():
    chances, truth = np.array([0.05, 0.05, 0.5, 0.9, 0.9, 0.3]), np.array([1, 9, 2, 7, 20, np.nan])
    scores = EventScores("above", 5)
    for part in (slice(2), slice(2, None)):
        scores.add(chances[part], truth[part], np.tile([0, 10], (6, 1))[part])
    found, brier = scores.summary(), scoringrules.brier_score((truth[:5] > 5).astype(float), chances[:5]).mean()
    assert (found["brier"], found["brier_skill"]) == pytest.approx((brier, 1 - brier / (0.6 * 0.4)))
    assert [found[name] for name in ("count", "events", "hits", "misses", "false_alarms")] == [5, 3, 2, 1, 1]
    assert found["coverage"] == pytest.approx(2 / 3)
    table = [list(row.values()) for row in found["reliability"]]
    assert table == [pytest.approx(row) for row in ([0.05, 0.5, 2], [0.5, 0, 1], [0.9, 1, 2])]
