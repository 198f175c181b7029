"""Each row says why it deserves less trust, and its band takes in each way that things could be."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import long_table, quick_train

import stforecast
from stforecast.inference.writers import write_forecasts

LEVEL = (30 + np.random.default_rng(0).normal(0, 2, (960, 4))).round(1)
WIND = np.random.default_rng(1).uniform(2, 6, (960, 4)).round(1)


def hourly(level=LEVEL, wind=WIND):
    return long_table("ABCD", "1h", level=level, wind=wind)


def changed(values, steps, nodes, value):
    values = values.copy()
    values[steps, nodes] = value
    return values


def table_of(model, data, at=None):
    return model.forecast_at(model.read(data), at).to_frame()


@pytest.fixture(scope="module")
def steady():
    return quick_train(hourly(), target="level")


@pytest.mark.parametrize(
    ("steps", "value", "status"),
    [(1, 31, "ok"), (1, np.nan, "stale"), (12, np.nan, "absent"), (1, 60, "out_of_range"), (8, 33.3, "constant")],
)
def test_only_the_troubled_nodes_rows_are_marked(steady, steps, value, status):
    table = table_of(steady, hourly(changed(LEVEL, slice(-steps, None), 1, value)))
    assert table.status.tolist() == ["ok", status, "ok", "ok"] * 3


@pytest.mark.parametrize("data", [hourly(LEVEL * 1000), hourly(LEVEL / 1.6), hourly(wind=WIND * 3.6)])
def test_readings_in_another_unit_are_out_of_range(steady, data):
    assert set(table_of(steady, data).status) == {"out_of_range"}


@pytest.mark.parametrize("held", [5, 50])
def test_the_band_of_a_constant_sensor_takes_in_its_value_and_its_usual_range(steady, held):
    rows = table_of(steady, hourly(changed(LEVEL, slice(-20, None), 0, held))).query("node == 'A'")
    assert (rows["q0.05"] <= min(held, 28) + 1e-4).all() and (rows["q0.95"] >= max(held, 32) - 1e-4).all()


@pytest.mark.parametrize(
    ("is_open", "end", "statuses"),
    [
        (lambda times: times.dt.hour.between(7, 17), "2024-04-03 16:00", ["ok", "unseen_time", "unseen_time"]),
        (lambda times: times.dt.day_of_week < 5, "2024-04-05 21:00", ["ok", "ok", "unseen_time"]),
    ],
    ids=["nights", "weekends"],
)
def test_times_that_never_had_a_reading_are_marked_and_get_the_whole_range(is_open, end, statuses):
    data = hourly()[is_open(hourly().time)]
    rows = table_of(quick_train(data, target="level"), data, end).query("node == 'A'")
    assert rows.status.tolist() == statuses
    assert rows["q0.05"].iloc[-1] < 26 and rows["q0.95"].iloc[-1] > 34


def test_a_backtest_has_the_status_of_each_single_forecast(steady):
    data = hourly(changed(LEVEL, slice(900, 920), 2, np.nan))
    rows = stforecast.backtest(steady, data, start=data.time[4 * 899]).forecasts.query("node == 'C' and lead == 1")
    assert rows.status.tolist()[:22] == ["ok", *["stale"] * 11, *["absent"] * 9, "ok"]


@pytest.mark.parametrize("name", ["forecast.nc", "forecast.zarr"])
def test_a_dataset_has_the_status_as_a_cf_flag(steady, tmp_path, name):
    forecast = steady.forecast_at(steady.read(hourly(changed(LEVEL, -1, 3, np.nan))))
    write_forecasts([forecast], tmp_path / name, rolling=False)
    status = xr.load_dataset(tmp_path / name).level_status
    meanings = dict(zip(status.flag_values, status.flag_meanings.split(), strict=True))
    assert [meanings[code] for code in status.values[0]] == ["ok", "ok", "ok", "stale"]


@pytest.mark.parametrize(
    ("ends", "origin"),
    [((0, 9, 9, 9), 9), ((0, 0, 9, 9), 0), ((0, 3, 5, 9), 3), ((0, 30, 30, 30), 0)],
    ids=["one feed ahead", "half are late", "all differ", "the others are dead"],
)
def test_the_origin_is_the_last_step_that_half_of_the_live_feeds_have_reached(steady, ends, origin):
    level = np.where(np.arange(960)[::-1, None] < np.array(ends), np.nan, LEVEL)
    forecast = steady.forecast_at(steady.read(data := hourly(level)))
    assert forecast.to_frame().origin[0] == data.time.max() - pd.Timedelta(hours=origin)
    assert any("are not used" in notice for notice in forecast.notices) == bool(origin)


def test_an_input_that_runs_ahead_of_the_targets_does_not_move_the_origin(steady):
    data = hourly(changed(LEVEL, slice(-9, None), slice(None), np.nan))
    assert table_of(steady, data).origin[0] == data.time.max() - pd.Timedelta(hours=9)
