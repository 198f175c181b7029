"""Clocks of weeks and months, angles, and what is known ahead or never changes: from training to forecasts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import dataset_of, long_table, quick_train, read, weather

import stforecast
from stforecast import InputError
from stforecast.evaluation.scores import Scores
from stforecast.inference.writers import write_forecasts

BRIEF = {"train.steps": 2}


@pytest.mark.parametrize(("step", "horizon"), [("MS", "3mo"), ("ME", "3mo"), ("QS", "9mo"), ("W", "3w"), ("YS", "3y")])
def test_long_steps_go_on_by_the_calendar(step, horizon):
    table = long_table("AB", step, "1900-01-01", x=np.random.default_rng(0).normal(size=(103, 2)))
    times, known = table.time.unique(), table[:200]
    model = quick_train(known, BRIEF, horizon=horizon)
    np.testing.assert_array_equal(model.predict(known).time, times[100:])
    np.testing.assert_array_equal(model.predict(known, at=times[50]).time, times[51:54])
    forecasts = stforecast.backtest(model, table, start=times[90]).forecasts
    np.testing.assert_array_equal(forecasts.time.unique(), times[91:])


def test_days_are_averaged_by_month():
    days = pd.date_range("2024-01-01", "2024-03-31")
    panel = read(pd.DataFrame({"A": days.day}, days), step="1mo")
    assert (panel.clock.label(1), panel.values.ravel().tolist()) == ("2024-02-29T00:00:00", [16, 15, 16])


def test_355_degrees_is_10_from_5():
    scores = Scores(1, ["direction"], angles=["direction"])
    scores.add(np.full((1, 1, 1, 1, 1), 355.0), np.full((1, 1, 1, 1), 5.0))
    assert scores.summary("direction")["mae"] == 10


def test_angles_are_averaged_round_the_compass():
    table = long_table("A", "30min", "2024-01-01 00:30", wind_direction=[[350], [20], [170], [190]])
    assert read(table, step="1h").values.ravel().tolist() == [5, 180]


def test_a_wind_from_the_north_is_not_forecast_from_the_south():
    directions = np.random.default_rng(0).normal(0, 15, (400, 3)) % 360
    table = long_table("ABC", "1h", wind_direction=directions)
    model = quick_train(table)
    median = model.predict(table).wind_direction.values
    assert ((median >= 0) & (median < 360) & (np.abs(median - 180) > 150)).all()
    assert model.metrics["test"]["mae"] < 20


@pytest.fixture(scope="module")
def sales():
    """Each hour's sales are 10 times that hour's offer, which is known ahead."""
    offers = np.random.default_rng(0).integers(0, 2, (600, 3))
    return long_table("ABC", "1h", sales=10 * offers + np.random.default_rng(1).random((600, 3)), offer=offers)


@pytest.fixture(scope="module")
def sales_model(sales):
    return quick_train(sales, {"data.future": ["offer"], "train.steps": 120, "train.learning_rate": 0.02}, history=4)


@pytest.mark.parametrize("offer", [0, 1])
def test_a_known_future_input_changes_the_forecast(sales, sales_model, offer):
    fresh = sales.copy()
    fresh.loc[len(fresh) - 9 :, ["sales", "offer"]] = [np.nan, offer]
    forecast = sales_model.predict(fresh)
    assert forecast.time[-1] == sales.time.iloc[-1]
    np.testing.assert_allclose(forecast.sales, 10 * offer + 0.5, atol=3)


@pytest.mark.parametrize("cut", [lambda table: table, lambda table: table.drop(columns="offer")])
def test_the_absence_of_a_known_future_input_is_an_error_that_names_it(sales, sales_model, cut):
    with pytest.raises(InputError, match="needs 'offer'"):
        sales_model.predict(cut(sales))


def test_a_backtest_uses_what_was_known_ahead(sales, sales_model):
    scores = stforecast.backtest(sales_model, sales).scores["sales"]
    assert scores["model"]["mae"] < scores["persistence"]["mae"] / 2


def test_a_future_input_in_a_file_of_its_own_holds_for_all_nodes():
    table = long_table("AB", "D", x=[[1, 2], [3, 4]])
    events = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=3), "match": [0, 1, 1]})
    panel = read([table, events], future=["match"])
    assert (panel.nodes, panel.future) == (("A", "B"), ("match",))
    assert panel.values[:, :, 0].tolist() == [[0, 0], [1, 1], [1, 1]]


def test_a_holiday_is_expected_to_be_like_a_sunday():
    days = pd.date_range("2024-01-01", "2024-12-23")
    counts = np.where(days.day_of_week == 6, 10, 100)[:, None] + np.random.default_rng(0).normal(size=(len(days), 2))
    table = long_table("AB", "D", "2024-01-01", count=counts)
    model = quick_train(table, {"data.holidays": "US"}, model="seasonal")
    np.testing.assert_allclose(model.predict(table)["count"][:, 0], [100, 10, 100], atol=20)


THANKSGIVINGS = ["2018-11-22", "2019-11-28", "2020-11-26", "2021-11-25", "2022-11-24"]


def five_years_of_counts(holidays=(), step="D", seed=0):
    times = pd.date_range("2018-11-01", "2023-11-22", freq=step)
    is_off = (times.day_of_week >= 5) | times.normalize().isin(pd.to_datetime(list(holidays)))
    random = np.random.default_rng(seed)
    weather = random.normal(0, 15, (times[-1] - times[0]).days + 1)[(times - times[0]).days]
    usual = np.where(is_off, 40, np.where(times.hour == 6, 160, 100))
    counts = (usual + weather)[:, None] + random.normal(0, 3, (len(times), 2))
    return long_table("AB", step, "2018-11-01", count=counts)


@pytest.mark.parametrize("step", ["D", "6h"])
def test_holidays_that_recur_are_learnt_from_the_record(step):
    easter_mondays = ["2019-04-22", "2020-04-13", "2021-04-05", "2022-04-18", "2023-04-10"]
    memorial_days = ["2019-05-27", "2020-05-25", "2021-05-31", "2022-05-30", "2023-05-29"]
    fixed, strike = [f"{year}-07-14" for year in range(2019, 2024)], ["2021-03-03"]
    table = five_years_of_counts(easter_mondays + THANKSGIVINGS + memorial_days + fixed + strike, step)
    calendar = dataset_of(table, {"split.test": 0}).windows.features.calendar
    assert set(calendar.days_off) == {"Easter+1", "4th Thu of Nov", "last Mon of May", "14 Jul"}
    days = pd.to_datetime(["2024-04-01", "2024-11-28", "2024-05-27", "2025-07-14", "2024-04-22", "2027-03-03"])
    assert calendar.are_days_off(calendar.slots_of(days)).tolist() == [True] * 4 + [False] * 2
    assert not dataset_of(table, {"data.holidays": "NL"}).windows.features.calendar.days_off


def test_a_learnt_holiday_is_forecast_like_a_sunday_by_the_saved_model():
    table = five_years_of_counts(THANKSGIVINGS)
    model = stforecast.load(quick_train(table, {"split.test": 0}, model="seasonal").run_folder)
    np.testing.assert_allclose(model.predict(table)["count"][:, 0], [40, 100, 40], atol=15)


def test_a_common_holiday_needs_less_evidence_than_another_day_and_is_listed_once(caplog):
    """Both days are 63 % of the way to a Sunday, and ordinary days vary by 25 % of it."""
    table = five_years_of_counts()
    table.loc[table.time.dt.strftime("%m-%d").isin(["12-24", "08-06"]), "count"] = 62
    with caplog.at_level("INFO", "stforecast"):
        dataset = dataset_of(table[table.time < "2021-12"], {"split.test": 0})
    assert dataset.windows.features.calendar.days_off == ("24 Dec",)
    assert caplog.text.count("Holidays that recur in the readings: '24 Dec'") == 1


@pytest.mark.parametrize("seed", range(5))
def test_bad_weather_is_taken_for_no_holiday(seed):
    assert dataset_of(five_years_of_counts(seed=seed)).windows.features.calendar.days_off == ()


def test_an_unknown_country_is_refused():
    with pytest.raises(InputError, match=r"data\.holidays"):
        dataset_of(weather(steps=200), {"data.holidays": "XX"})


def test_static_columns_are_standardised_and_saved_with_the_model(tmp_path):
    table = weather("ABCD", 200)
    nodes = pd.DataFrame({"id": [*"DCBA"], "x": range(4), "y": 0, "height": [3, 3, 1, 1], "kind": [*"uvuv"]})
    model = quick_train(table, BRIEF, nodes=nodes, target="temp")
    low, high = -np.sqrt(3) / 2, np.sqrt(3) / 2
    expected = [[low, 0, 1], [low, 1, 0], [high, 0, 1], [high, 1, 0]]
    np.testing.assert_allclose(model.features.nodes.statics, expected, rtol=1e-6)
    model.save(tmp_path / "model")
    xr.testing.assert_identical(stforecast.load(tmp_path / "model").predict(table), model.predict(table))


def test_a_forecast_for_stations_can_be_read_back(model, readings, tmp_path):
    forecast = model.forecast_at(model.read(readings))
    write_forecasts([forecast], tmp_path / "forecast.nc", rolling=False)
    panel = read(tmp_path / "forecast.nc")
    assert panel.nodes == ("A", "B", "C")
    np.testing.assert_array_equal(panel.values[:, :, panel.variables.index("temp")], forecast.values[0, :, :, 0, 1])


def test_a_sentinel_is_a_gap_in_training_and_in_fresh_data(readings, caplog):
    table = readings.copy()
    table.loc[[5, 50], "temp"] = -999
    model = quick_train(table, target="temp", model="persistence")
    assert "'temp' has -999 (2 times)" in caplog.text
    assert model.features.scaler.spread[0] < 10
    table.loc[len(table) - 1, "temp"] = -9999
    assert model.predict(table).temp[0, -1] == pytest.approx(table.temp.iloc[-4], abs=1e-3)
