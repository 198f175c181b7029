import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table, quick_train, read

from stforecast import InputError

LOS_ANGELES = "America/Los_Angeles"


def series(times, values=None):
    return pd.DataFrame({"time": times, "A": np.arange(len(times)) if values is None else values})


def on_new_year(*clock_times):
    return [f"2024-01-01 {time}" for time in clock_times]


def test_skipped_steps_are_gaps():
    panel = read(series(on_new_year("00:00", "00:05", "00:20"), [1, 2, 3]))
    np.testing.assert_array_equal(panel.values.ravel(), [1, 2, np.nan, np.nan, 3])


def test_stamps_are_snapped_and_duplicates_merged_and_both_are_counted(caplog):
    times = on_new_year("00:00:00", "00:05:07", "00:10:00", "00:10:00", "00:15:00", "00:15:00", "00:20:00")
    assert read(series(times, [1, 2, 3, 3, 4, 6, 7])).values.ravel().tolist() == [1, 2, 3, 5, 7]
    assert "moved 1 stamps" in caplog.text
    assert "merged 1 equal duplicates and averaged 1 conflicting" in caplog.text


def test_loggers_that_report_seconds_apart_share_one_clock():
    table = long_table("ABC", x=np.arange(300).reshape(100, 3))
    late = pd.to_timedelta(np.random.default_rng(0).integers(-9, 20, 300), unit="s")
    assert read(table.assign(time=table.time + late)).fingerprint() == read(table).fingerprint()


def test_a_clock_keeps_its_own_minute():
    assert read(long_table("A", "1h", "2024-01-01 00:53", x=[[1], [2], [3]])).clock.start.minute == 53


def test_a_longer_step_averages_only_readings_up_to_its_stamp():
    panel = read(series(pd.date_range("2024-01-01 00:05", periods=24, freq="5min")), step="1h")
    assert (panel.clock.start, panel.values.ravel().tolist()) == (pd.Timestamp("2024-01-01 01:00"), [5.5, 17.5])


@pytest.mark.parametrize(("day", "steps"), [("2024-11-03", 300), ("2024-03-10", 276)])
@pytest.mark.parametrize("spelling", ["offsets", "wall clock"])
def test_days_when_the_clocks_change(day, steps, spelling):
    times = pd.date_range(day, f"{day} 23:55", freq="5min", tz=LOS_ANGELES)
    text = times.astype(str) if spelling == "offsets" else times.tz_localize(None).astype(str)
    panel = read(series(text), timezone=None if spelling == "offsets" else LOS_ANGELES)
    assert panel.values.ravel().tolist() == list(range(steps))
    assert panel.clock.start == times[0]


def test_eight_oclock_looks_the_same_on_both_sides_of_a_clock_change():
    times = pd.date_range("2024-03-01", periods=600, freq="1h", tz=LOS_ANGELES)
    windows = dataset_of(series(times, np.sin(np.arange(600)))).windows
    eights = np.flatnonzero((times.hour == 8) & (times.day_of_week == 2))
    before, after = windows.batch(eights[:2]).inputs.calendar
    assert eights[1] - eights[0] == 167
    assert before.equal(after)


def test_daily_readings_stay_at_local_midnight():
    times = pd.date_range("2024-03-05", periods=10, freq="D", tz=LOS_ANGELES)
    assert list(read(series(times)).clock.times(np.arange(10))) == list(times)


def test_the_unit_and_spelling_of_a_time_do_not_matter():
    times = pd.date_range("2024-01-01", periods=5, freq="5min", tz="UTC")
    seconds = times.as_unit("s").asi8
    forms = [*(times.as_unit(unit) for unit in ("s", "us", "ns")), seconds, seconds * 1000, times.strftime("%FT%TZ")]
    assert len({read(series(form)).fingerprint() for form in forms}) == 1


def test_date_and_time_may_have_a_column_each():
    table = pd.DataFrame({"Date": ["2024-01-01"] * 3, "Time": ["00:00", "00:30", "01:00"], "A": [1, 2, 3]})
    assert read(table).clock.step == pd.Timedelta("30min")


def test_a_later_row_settles_the_order_of_day_and_month():
    days = pd.date_range("2016-03-04", "2016-03-31").strftime("%d/%m/%Y")
    assert read(series(days)).clock.start == pd.Timestamp("2016-03-04")


def test_an_unsettled_order_is_asked_for():
    table = series(["04/03/2016 00:00", "04/03/2016 01:00", "04/03/2016 02:00"])
    with pytest.raises(InputError, match=r"data\.dayfirst"):
        read(table)
    assert [read(table, dayfirst=order).clock.start.month for order in (True, False)] == [3, 4]


@pytest.mark.parametrize("stray", ["1970-01-01", "2099-01-01"])
def test_a_stray_stamp_is_named(stray):
    times = list(pd.date_range("2024-01-01", periods=50, freq="5min"))
    times[20] = pd.Timestamp(stray)
    with pytest.raises(InputError, match=f"row 21, column 'time': {stray}"):
        read(series(times))


def test_months_are_not_bent_to_a_fixed_step():
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    panel = read(series(months))
    assert list(panel.clock.times(np.arange(len(panel)))) == list(months)


def test_empty_windows_are_skipped_and_do_not_swallow_a_split():
    table = long_table("A", "1h", x=np.sin(np.arange(24 * 21))[:, None])
    table = table[table.time.dt.day_of_week < 5]
    dataset = dataset_of(table, {"forecast.horizon": 3, "forecast.history": 6})
    observed = [dataset.windows.panel.has_readings()[period].sum() for period in dataset.splits]
    assert observed == [252, 36, 72]
    for period in dataset.splits:
        batch = dataset.windows.batch(dataset.origins(period))
        assert not any(part.isnan().flatten(1).all(dim=1).any() for part in (batch.targets, batch.inputs.readings))


@pytest.mark.parametrize("late", ["12:01", "12:25", "12:40"])
def test_a_reading_from_after_a_step_never_lands_in_it(late):
    table = series(
        [*pd.date_range("2024-01-01", periods=24, freq="1h"), pd.Timestamp(f"2024-01-01 {late}")], [0] * 24 + [8]
    )
    assert read(table).values[12:14].ravel().tolist() == [0, 4]


def test_one_staggered_logger_does_not_shift_the_clock():
    table = long_table("ABCD", "1h", x=np.ones((20, 4)))
    table.loc[table.node == "D", "time"] += pd.Timedelta("30min")
    assert read(table, step="1h").clock.start == pd.Timestamp("2024-03-01")


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S UTC+01:00",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
        "%m/%d/%Y %I:%M:%S %p +01:00",
        "%Y%m%dT%H%M%S+0100",
        "%d-%b-%y %H:%M+01",
    ],
)
def test_offsets_keep_their_sign(spelling):
    panel = read(series(pd.date_range("2024-01-20", periods=3, freq="1h").strftime(spelling)))
    assert panel.clock.start.isoformat() == "2024-01-20T00:00:00+01:00"


def test_a_zone_that_is_not_understood_is_not_dropped():
    with pytest.raises(InputError, match="zone"):
        read(series(pd.date_range("2024-01-20", periods=3, freq="1h").strftime("%a %b %d %H:%M:%S +0100 %Y")))


def test_fractions_of_epoch_seconds():
    assert read(series(["1704067200.25", "1704067200.5", "1704067200.75"])).clock.step == pd.Timedelta("250ms")


@pytest.mark.parametrize("as_text", [False, True])
def test_a_date_at_midnight_takes_its_time_from_another_column(as_text):
    times = pd.date_range("2024-01-01", periods=72, freq="1h")
    dates = times.normalize().strftime("%F %T") if as_text else times.normalize()
    assert read(pd.DataFrame({"Datum": dates, "Tijd": times.time, "A": range(72)})).values.ravel().tolist() == list(
        range(72)
    )


def test_a_column_of_sunrises_is_not_the_time_of_day():
    table = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=50).astype(str), "A": 1})
    assert read(table.assign(sunrise=[f"07:{59 - day:02}" for day in range(50)])).clock.step == pd.Timedelta("1D")


def test_local_midnights_with_offsets_stay_at_midnight():
    table = series(pd.date_range("2024-01-01", periods=300, tz="Europe/Berlin").astype(str))
    assert read(table).clock.time(299).isoformat() == "2024-10-26T00:00:00+02:00"


def test_a_nearly_empty_clock_is_refused():
    with pytest.raises(InputError, match="four digits"):
        read(series(pd.date_range("2024-01-01", periods=600, freq="1h").strftime("%y-%m-%d %H:%M")))


@pytest.mark.parametrize(
    "spell",
    [
        lambda time: time.hour + time.minute / 60,
        lambda time: time.hour + time.minute / 100,
        lambda time: 100 * time.hour + time.minute,
        lambda time: 3600 * time.hour + 60 * time.minute,
    ],
    ids=["8.5", "8.30", "830", "30600"],
)
def test_half_past_eight_may_be_a_number(spell):
    times = pd.date_range("2024-01-01", periods=96, freq="30min")
    panel = read(pd.DataFrame({"date": times.date, "time": spell(times), "A": range(96)}))
    assert (panel.clock.label(17), panel.values.ravel().tolist()) == ("2024-01-01T08:30:00", list(range(96)))


@pytest.mark.parametrize("periods", [range(1, 49), range(0, 1440, 30)])
def test_periods_of_the_day_are_not_taken_for_nodes(periods):
    table = pd.DataFrame({"date": pd.date_range("2024", periods=4).repeat(48), "slot": [*periods] * 4, "x": range(192)})
    with pytest.raises(InputError, match="several different readings"):
        read(table)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_the_unit_of_a_time_does_not_change_the_calendar_inputs(unit):
    times = pd.date_range("2024-03-01", periods=200, freq="1h", unit="us")
    ours, theirs = (
        dataset_of(series(own)).windows.batch(np.array([50])).inputs for own in (times, times.as_unit(unit))
    )
    assert ours.calendar.equal(theirs.calendar)


def test_a_network_that_is_silent_at_night_trains():
    table = long_table("AB", "1h", x=np.random.default_rng(0).normal(size=(24 * 20, 2)))
    by_day = table[table.time.dt.hour.between(8, 17)]
    model = quick_train(by_day, {"train.steps": 2}, history=4)
    assert np.isfinite([model.metrics["test"]["mae"], *model.predict(by_day).x.values.ravel()]).all()


@pytest.mark.parametrize("zone", ["America/Chicago", "Europe/London", "Europe/Berlin"])
def test_a_zones_short_names_stand_for_its_offsets(zone):
    times = pd.date_range("2024-03-01", "2024-04-05", freq="1h", tz=zone)
    panel = read(series(times.strftime("%F %T %Z")))
    assert (panel.clock.start, panel.clock.zone, len(panel)) == (times[0], zone, len(times))


def test_a_short_name_that_two_zones_have_is_refused():
    with pytest.raises(InputError, match="CST"):
        read(series(pd.date_range("2024-01-20", periods=3, freq="1h").strftime("%F %T CST")))


@pytest.mark.parametrize(("step", "spelling"), [("W-MON", "%G-W%V"), ("MS", "%m/%Y"), ("MS", "%YM%m")])
def test_weeks_and_months_as_statistics_offices_write_them(step, spelling):
    times = pd.date_range("2020-06-01", periods=40, freq=step)
    panel = read(series(times.strftime(spelling)))
    assert list(panel.clock.times(np.arange(len(panel)))) == list(times)


@pytest.mark.parametrize("start", ["1949-01-01", "1965-06-01", "1998-11-01", "2010-01-01"])
@pytest.mark.parametrize(("spelling", "step"), [("%b-%y", "MS"), ("%d/%m/%y", "7D")])
def test_years_of_two_digits_stay_in_one_run(tmp_path, start, spelling, step):
    times = pd.date_range(start, pd.Timestamp(start) + pd.DateOffset(years=6), freq=step)
    pd.DataFrame({"A": range(len(times))}, times).to_csv(tmp_path / "x.csv", date_format=spelling)
    panel = read(tmp_path / "x.csv")
    assert (panel.clock.start, panel.values.ravel().tolist()) == (times[0], list(range(len(times))))


def test_days_without_a_year_are_not_taken_for_months(tmp_path):
    pd.DataFrame({"A": range(90)}, pd.date_range("2024", periods=90)).to_csv(tmp_path / "x.csv", date_format="%b-%d")
    with pytest.raises(InputError, match="'Jan-01' have no year"):
        read(tmp_path / "x.csv")
