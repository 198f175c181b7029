"""Usual values take in newer readings, with all, some or none of the old ones at hand."""

import numpy as np
import pandas as pd
import pytest

from stforecast.features.calendar import Calendar
from stforecast.features.merging import EarlierUsual, MergedStatistics, with_seasons_of
from stforecast.features.slots import SlotStatistics
from stforecast.features.usual import UsualValues

HOURLY = Calendar(slots=24)
TIMES = pd.date_range("2024-01-01", periods=24 * 60, freq="h")
SLOTS, LEARNT = HOURLY.slots_of(TIMES), 24 * 40


def values_of(seed=0):
    random = np.random.default_rng(seed)
    values = random.normal(size=(len(TIMES), 3, 1)) + np.sin(SLOTS / 4)[:, None, None]
    values[LEARNT:] += 1
    return np.where(random.random(values.shape) < 0.1, np.nan, values).astype(np.float32)


def merged(usual, values, first, learnt=LEARNT, stop=None, calendar=HOURLY, slots=SLOTS):
    had, at_hand = (SlotStatistics(values[first:end], slots[first:end], calendar) for end in (learnt, stop))
    return MergedStatistics(EarlierUsual.of(usual, had.table(np.arange(24)), had.sums()), at_hand)


def fitted(values, calendar=HOURLY, times=TIMES):
    return UsualValues.fit(values.copy(), times[: len(values)], calendar)


def by_hour(values):
    return values.reshape(-1, 24, *values.shape[1:])


@pytest.mark.parametrize("first", [0, 24 * 25 + 7, LEARNT])
def test_no_reading_counts_twice(first):
    values = values_of()
    both = merged(fitted(values[:LEARNT]), values, first)
    assert np.array_equal(both.counts, np.isfinite(by_hour(values)).sum(axis=0))
    assert both.means() == pytest.approx(np.nanmean(by_hour(values), axis=0), abs=0.005)
    medians = both.table(np.arange(24))[:, 1]
    # By weight, a median is off by less than its standard error, 1.25 × 1.1 / √54.
    assert abs(medians - np.nanmedian(by_hour(values), axis=0)).mean() < (0.15 if first else 1e-6)


@pytest.mark.parametrize("first", [0, 24 * 25, LEARNT])
@pytest.mark.parametrize("days", [(41, 45), (30, 35)])
def test_a_fold_is_left_out_of_the_old_statistics_and_of_the_new(first, days):
    values, fold = values_of(), range(max(24 * days[0], first), max(24 * days[1], first))
    values[fold.start : fold.stop] += 20  # which would show if it were left in
    means = merged(fitted(values[:LEARNT]), values, first).means(range(fold.start - first, fold.stop - first))
    values[fold.start : fold.stop] = np.nan
    assert means == pytest.approx(np.nanmean(by_hour(values), axis=0), abs=0.02)


def test_a_node_without_newer_readings_keeps_its_usual_values():
    values = values_of()
    usual = fitted(values[:LEARNT])
    values[:, 0] = np.nan
    assert merged(usual, values, 0).table(np.arange(24))[:, :, 0] == pytest.approx(usual.table[:, :, 0], abs=1e-5)


def after_daily_updates(values):
    usual = fitted(values[: 24 * 20])
    for first in range(24 * 20, len(values), 24):
        both = merged(usual, values, first, first, first + 24)
        usual = UsualValues(both.table(np.arange(24)), both.counts, usual.seasons, usual.drifts)
    return usual.table


def test_the_range_outlasts_updates_with_one_reading_for_each_slot():
    table = after_daily_updates(np.random.default_rng(0).normal(size=(len(TIMES), 8, 1)).astype(np.float32))
    assert (table[:, 3] - table[:, 2]).mean() == pytest.approx(2 * 1.036, rel=0.15)  # the 15 % and 85 % points


def test_the_median_of_rain_stays_at_zero():
    random = np.random.default_rng(0)
    rain = (random.exponential(size=(len(TIMES), 8, 1)) * (random.random((len(TIMES), 8, 1)) < 0.2)).astype(np.float32)
    table = after_daily_updates(rain)
    assert (table[:, 1] == 0).mean() > 0.95
    assert table[:, 0] == pytest.approx(by_hour(rain).mean(axis=0), abs=0.005)


def test_seasons_move_by_the_fresh_readings_share():
    daily, days = Calendar(seasons=True), pd.date_range("2020-01-01", periods=4 * 365)
    terms, learnt = daily.season_terms(days), 3 * 365
    usual = fitted(terms[:learnt, :1, None], daily, days)
    # The fourth year's wave is three times as high, so that of all four is 1.5 times.
    later = with_seasons_of(usual, 2 * terms[learnt:, :1, None], terms[learnt:], daily, pd.Timedelta(days=1), 1)
    assert later.seasons.ravel() == pytest.approx([1.5, 0, 0, 0], abs=0.02)
