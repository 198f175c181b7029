from dataclasses import replace

import numpy as np
import pytest
from helpers import long_table, quick_train
from scipy.signal import lfilter

import stforecast
from stforecast.inference.bias import bias_of, relative_errors


def test_only_errors_from_the_same_time_of_day_count_and_a_large_one_counts_little():
    band = np.float32([[[[8, 10, 12]]]])
    errors = [relative_errors(band, np.float32([[[error]]])) for error in (1, 100, -100, np.nan)]
    assert np.ravel(errors) == pytest.approx([0.5, 0.6, -0.6, 0])
    shift = bias_of(band, errors, np.array([1, 2 + 1.5 / 24, 2.5, 3]))
    assert shift == pytest.approx(2 * 1.5 * (0.5 + 0.5 * 0.6) / (1 + 0.5 + 1 + 8))


def test_a_day_that_changes_its_shape_is_followed(monkeypatch):
    """Training is too short for the network to look back on earlier days, and its history is half a day."""
    hours = np.arange(24 * 40)
    change = np.cos(hours * np.pi / 12) * (hours > 24 * 13)
    values = (3 * np.sin(hours * np.pi / 12) + change)[:, None] + np.random.default_rng(0).normal(size=(len(hours), 40))
    table = long_table([f"n{node}" for node in range(40)], step="1h", x=values)
    model = quick_train(table[: 40 * 24 * 13], {"split.test": 0, "train.steps": 100})

    def missed_wave():
        rows = stforecast.backtest(model, table, start=table.time.iloc[40 * 24 * 30]).forecasts
        return abs(2 * ((rows.observed - rows.forecast) * np.exp(1j * np.pi * rows.time.dt.hour / 12)).mean())

    model = replace(model, calibration=replace(model.calibration, bias_gain=np.ones(1, np.float32)))
    corrected = missed_wave()
    monkeypatch.setattr("stforecast.inference.bias._GAIN", 0)
    assert corrected < 0.7 * missed_wave()
    assert missed_wave() > 0.5


def test_it_is_turned_off_where_errors_are_only_noise():
    noise = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(4000, 10)), axis=0)
    model = quick_train(long_table([f"n{node}" for node in range(10)], x=noise), {"split.val": 0.4, "split.test": 0})
    assert not model.calibration.bias_gain.any()
