"""Running totals, and changes far below float32's precision: from files to forecasts and scores."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import long_table, quick_train, read

import stforecast
from stforecast.data.variables import increments
from stforecast.features.decoding import _sums
from stforecast.inference.writers import write_forecasts

REGISTERS = [1200, 8.1e5, 4e7]
NAN = np.nan


def totals(steps=1000):
    return (np.random.default_rng(0).gamma(4, 0.1, (steps, 3)).cumsum(axis=0) + REGISTERS).round(2)


def meters(values):
    return long_table("ABC", "1h", kwh=values)


@pytest.fixture(scope="module")
def model():
    return quick_train(meters(totals()), {"train.steps": 100}, horizon=6)


@pytest.mark.parametrize(
    ("readings", "rises"),
    [
        ([5, 6, NAN, NAN, 12, 12], [NAN, 1, NAN, NAN, 2, 0]),
        ([9997, 9999, 1, 4], [NAN, 2, NAN, 3]),
        ([500, 501, 0, 0, 504, 505], [NAN, 1, NAN, 0, NAN, 1]),
    ],
    ids=["gap", "roll-over", "drop-out"],
)
def test_increments(readings, rises):
    np.testing.assert_array_equal(increments(np.array(readings, float)[:, None]).ravel(), rises)


def test_a_total_is_known_through_a_reset_and_a_drop_out_but_a_daily_counter_is_a_level():
    values = totals()
    values[300:, 0] -= values[300, 0]
    values[400:402, 2] = 0
    assert read(meters(values)).of_kind("total") == ("kwh",)
    daily = np.random.default_rng(0).random((40, 24, 3)).cumsum(axis=1).reshape(-1, 3)
    assert not read(meters(daily)).exact and not read(meters(values), totals=[]).of_kind("total")


def test_a_slow_tide_is_no_total():
    assert not read(meters(np.sin(np.arange(1000) / 400 - 0.1)[:, None] + [1, 2, 3])).exact


def test_totals_are_forecast_to_their_last_digits_and_never_run_backwards(model):
    values = totals()
    forecasts, scores = stforecast.backtest(model, meters(values))
    bands = forecasts[["q0.05", "forecast", "q0.95"]].to_numpy().reshape(-1, 6, 3, 3)
    last = values[-6 - len(bands) : -6, None, :, None] * np.ones(3)
    assert (np.diff(np.concatenate([last, bands], axis=1), axis=1) >= 0).all() and (np.diff(bands) >= 0).all()
    truth = np.stack([values[len(values) - 5 - len(bands) + lead :][: len(bands)] for lead in range(6)], axis=1)
    # The sum of k increments has a deviation of 0.2 √k, and misses its median by about 0.8 of that.
    best = 0.16 * np.sqrt(np.arange(1, 7)).mean()
    assert scores["kwh"]["model"]["mae"] == pytest.approx(np.abs(bands[..., 1] - truth).mean())
    assert scores["kwh"]["model"]["mae"] < 1.2 * best and 0.84 < scores["kwh"]["model"]["coverage"] < 0.97
    assert best < scores["kwh"]["persistence"]["mae"] < 3 * best


def test_a_silent_meter_goes_on_counting_and_an_absent_one_has_no_total(model, caplog):
    values = totals()[-60:]
    fresh = values.copy()
    fresh[-10:, 2], fresh[:, 0] = NAN, NAN
    forecast = model.predict(meters(fresh)).kwh[0]
    assert np.isnan(forecast[0]) and forecast[2] == pytest.approx(values[-11, 2] + 11 * 0.4, abs=2)
    assert "the forecast is empty" in caplog.text and "neighbours" not in caplog.text
    fresh = totals()
    fresh[:-50, 0] = NAN
    assert stforecast.backtest(model, meters(fresh)).scores["kwh"]["model"]["mae"] < 0.5


@pytest.mark.parametrize("new_register", [0, 9e7])
def test_a_new_meter_is_forecast_from_its_own_reading_and_the_change_is_not_scored(model, new_register):
    values = totals()
    values[-20:, 2] += new_register - values[-20, 2]
    assert model.predict(meters(values)).kwh[0, 2] == pytest.approx(values[-1, 2] + 0.4, abs=0.3)
    assert stforecast.backtest(model, meters(values)).scores["kwh"]["model"]["mae"] < 0.5


def test_a_total_is_read_off_on_a_longer_step():
    values = totals(24 * 20)
    np.testing.assert_array_equal(read(meters(values), step="1d").exact["kwh"], values[::24])


@pytest.mark.parametrize(("memory", "growth"), [(0, 2), (1, 4)])
def test_the_band_of_a_sum_grows_by_the_root_unless_errors_persist(memory, growth):
    sums = _sums(np.tile([2.0, 3, 4], (1, 4, 1, 1)), (0.05, 0.5, 0.95), np.full((1, 1), memory))
    np.testing.assert_allclose(sums[0, -1, 0], [12 - growth, 12, 12 + growth])


@pytest.mark.parametrize("form", ["long.csv", "wide.parquet", "stations.nc"])
def test_millimetres_survive_beside_millions_of_metres(form, tmp_path):
    values = np.random.default_rng(0).normal([5412345.0975, -4123456.5, 612345.25], 0.002, (400, 3)).round(4)
    table, path = long_table("ABC", "1h", north=values), tmp_path / form
    {
        "long.csv": lambda: table.to_csv(path, index=False),
        "wide.parquet": lambda: table.pivot(index="time", columns="node", values="north").to_parquet(path),
        "stations.nc": lambda: table.set_index(["time", "node"]).to_xarray().to_netcdf(path),
    }[form]()
    trained = quick_train(
        path, {"data.layout": "wide" if "wide" in form else "auto"}, model="persistence", target="north", horizon=1
    )
    assert trained.metrics["test"]["mae"] == pytest.approx(np.abs(np.diff(values[319:], axis=0)).mean(), rel=1e-4)
    model = stforecast.load(trained.run_folder)
    for name in ("f.csv", "f.nc"):
        write_forecasts([model.forecast_at(model.read(path))], tmp_path / name, rolling=False)
    for written in (pd.read_csv(tmp_path / "f.csv").forecast, xr.load_dataset(tmp_path / "f.nc").north[0]):
        np.testing.assert_allclose(written, values[-1], rtol=0, atol=1e-6)
