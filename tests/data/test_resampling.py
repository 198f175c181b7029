"""Readings on a longer step than their own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, quick_train, read

import stforecast

SUNDAY = pd.Timestamp("2024-03-03")


def hourly(hours, start=SUNDAY, **variables):
    return long_table("A", "1h", start, **{name: np.resize(own, hours)[:, None] for name, own in variables.items()})


@pytest.mark.parametrize("first", ["00:00", "01:00"])
def test_a_days_figure_is_dated_that_day_whether_stamps_start_or_end_their_hour(first):
    days = np.repeat([1, 5, 3], 24)
    panel = read(hourly(72, f"2024-03-03 {first}", rain=days, temp=days), step="1d")
    assert panel.clock.start == SUNDAY
    assert panel.values[:, 0].tolist() == [[24, 1], [120, 5], [72, 3]]


def test_counts_stamped_at_their_start_are_summed_into_their_own_hour():
    panel = read(long_table("A", "15min", SUNDAY, count=np.array([[1, 2, 3, 4, 50, 60, 70, 80]]).T), step="1h")
    assert (panel.clock.start, panel.values.ravel().tolist()) == (SUNDAY, [10, 260])


def test_the_meaning_of_stamps_and_the_amounts_can_be_stated():
    table = hourly(49, x=[7] + [1] * 24 + [2] * 24)
    panel = read(table[1:], step="1d", stamps="instant", amounts=["x"])
    assert (panel.clock.start, panel.values.ravel().tolist()) == (SUNDAY + pd.Timedelta("1D"), [24, 48])
    assert read(table, step="1d", stamps="end").values.ravel().tolist() == [7, 1, 2]


@pytest.mark.parametrize("hours", [1, 5, 23])
@pytest.mark.parametrize("name", ["count", "temp"])
def test_a_part_filled_last_step_is_dropped(name, hours):
    assert len(read(hourly(72 + hours, **{name: [1, 2]}), step="1d")) == 3


def test_one_feeds_part_filled_step_is_a_gap_beside_the_others_whole_one():
    table = long_table("AB", "1h", SUNDAY, x=np.ones((72, 2)))
    table = table[(table.node == "A") | (table.time < "2024-03-05 06:00")]
    np.testing.assert_array_equal(read(table, step="1d").values[-1, :, 0], [1, np.nan])


def test_a_day_of_opening_hours_is_whole_when_they_end():
    table = hourly(96, visitors=[2])
    assert read(table[table.time.dt.hour.between(7, 17)], step="1d").values.ravel().tolist() == [22] * 4


def test_an_amount_is_never_summed_from_part_of_its_step_or_from_one_reading_twice():
    table = hourly(24 * 8, rain=[2]).drop([30, *range(50, 60)])
    np.testing.assert_allclose(read([table, table[100:130]], step="1d").values.ravel(), [48, 48, np.nan, *[48] * 5])


def test_amounts_follow_the_length_of_days_and_months():
    times = pd.date_range("2024-03-29", "2024-04-02 23:00", freq="1h", tz="Europe/Berlin")
    assert read(pd.DataFrame({"time": times, "node": "A", "rain": 1}), step="1d").values.ravel().tolist() == [
        24,
        24,
        23,
        24,
        24,
    ]
    panel = read(long_table("A", "D", "2024-01-01", rain=np.ones((100, 1))), step="1mo")
    assert (panel.clock.label(1), panel.values.ravel().tolist()) == ("2024-02-29T00:00:00", [31, 29, 31])


@pytest.mark.parametrize("name", ["rain (mm/h)", "rain_probability", "flow (veh/h)", "level (mm)"])
def test_rates_and_levels_are_averaged(name):
    assert read(hourly(48, **{name: [2]}), step="1d").values.ravel().tolist() == [2, 2]


def test_a_counter_that_starts_each_day_is_not_summed():
    assert read(hourly(72, rain_today=np.arange(24)), step="1d").values.ravel().tolist() == [11.5] * 3


def test_a_model_of_format_1_keeps_its_rule():
    """Its steps of 12 hours are the means of the readings up to them, rain's too."""
    folder = Path(__file__).parents[1] / "stored" / "format-1"
    model, table = stforecast.load(folder / "model"), pd.read_csv(folder / "fresh.csv", dtype={"node": str})
    table["time"] = pd.to_datetime(table.time, utc=True)
    finer = pd.concat([table, table.assign(time=table.time - pd.Timedelta("6h"), rain=table.rain + 2)])
    panel, whole = model.read(finer, {"data.step": "12h"}), model.read(table)
    assert panel.clock.start == whole.clock.start
    np.testing.assert_allclose(panel.series("rain"), whole.series("rain") + 1, rtol=1e-6)


def test_fresh_data_is_resampled_by_the_models_rule_wherever_it_begins():
    table = hourly(24 * 120, rain=np.random.default_rng(0).random(24 * 120))
    model = quick_train(table, {"data.step": "1d"}, model="persistence", history=3)
    assert model.predict(table[-24 * 6 + 1 : -19]).rain[0].item() == pytest.approx(table.rain[-48:-24].sum())


def test_wide_files_that_overlap_count_each_reading_once():
    table = pd.DataFrame({"A": 2.0, "B": 3.0}, pd.date_range(SUNDAY, periods=72, freq="1h"))
    panel = read([table[:40], table[30:]], step="1d", targets=["rain"])
    assert panel.values[:, :, 0].tolist() == [[48, 72]] * 3
