"""The latest days and weeks of the fresh data, as inputs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table

from stforecast.features.folds import OutOfFoldWindows
from stforecast.features.recent import median_of
from stforecast.features.windows import Windows

STEPS = 24 * 60


def hourly(values, horizon=6):
    return dataset_of(long_table("AB", step="1h", x=values), {"forecast.horizon": horizon})


@pytest.fixture
def values():
    random = np.random.default_rng(0)
    values = 5 * np.sin(np.arange(STEPS) * np.pi / 12)[:, None] + random.normal(size=(STEPS, 2))
    values[random.random(values.shape) < 0.2] = np.nan
    return values


@pytest.mark.parametrize(("horizon", "first_day"), [(6, 1), (24, 1), (25, 2)])
def test_they_are_median_anomalies_at_lags_of_at_least_the_horizon(values, horizon, first_day):
    windows = hourly(values, horizon).windows
    scaler, step = windows.features.scaler, 1300 + horizon
    anomalies = values - scaler.restore(windows.usual(np.arange(STEPS))[:, 0, ..., None])[..., 0, 0]
    days, weeks = 24 * np.arange(first_day, first_day + 7), 168 * np.arange(1, 5)
    expected = np.stack([np.nanmedian(anomalies[step - lags], axis=0) for lags in (days, weeks)])
    recent = windows.batch(np.array([1300])).inputs.recent[0, -1, ..., 0].numpy()
    assert recent * scaler.spread == pytest.approx(expected, abs=1e-4)


def test_fresh_data_as_short_as_the_history_has_its_days_and_no_weeks(values):
    windows = hourly(np.nan_to_num(values)).windows
    fresh = replace(windows.panel.period(range(windows.schema.history)), flags=None)
    recent = Windows(fresh, windows.schema, windows.features).batch(np.array([len(fresh) - 1])).inputs.recent
    assert recent[:, :, 0].isfinite().all() and recent[:, :, 1].isnan().all()


@pytest.mark.parametrize("horizon", [24, 30])
def test_a_training_target_leaves_no_trace_in_them_nor_in_the_other_kind_of_day(values, horizon):
    found, is_weekend = [], (np.arange(STEPS) // 24 + 4) % 7 > 4
    for reading in (0, 9):
        values[500] = reading
        dataset = hourly(values * np.where(is_weekend, -1, 1)[:, None], horizon)
        inputs = OutOfFoldWindows(dataset, dataset.splits.train.stop).batch(np.array([499, 480])).inputs
        spread = dataset.windows.features.scaler.spread
        found.append(np.concatenate([part.numpy().ravel() * spread for part in (inputs.recent, inputs.other_kind)]))
        assert inputs.other_kind.abs().max() > 1
    assert found[1] == pytest.approx(found[0], abs=1e-3, nan_ok=True)


def test_under_two_weeks_of_training_cannot_teach_their_use(values):
    assert not hourly(values[: 24 * 19]).windows.lags


@pytest.mark.parametrize("lags", [1, 4, 7, 21])
def test_the_median_of_many_short_series_passes_over_their_gaps(lags):
    values = np.random.default_rng(0).normal(size=(lags, 50, 40)).astype(np.float32)
    values[values > 0.5] = np.nan
    np.testing.assert_array_equal(
        median_of(values), pd.DataFrame(values.reshape(lags, -1)).median().to_numpy().reshape(50, 40)
    )
