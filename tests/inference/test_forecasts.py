import csv
import json
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import dataset_of, long_table, quick_train, weather

import stforecast
from stforecast import InputError
from stforecast.inference.writers import write_tables


def window_ending(readings, time, steps=12):
    return readings[readings.time <= time].tail(3 * steps)


def with_wild_weights(model):
    wild = stforecast.load(model.run_folder)
    torch.nn.init.normal_(wild.network.head.changes.weight, std=3, generator=torch.Generator().manual_seed(0))
    return wild


def test_exactly_one_window_is_enough(model, readings):
    forecast = model.predict(window_ending(readings, "2024-03-04 07:55"))
    assert forecast.time.dt.strftime("%H:%M").values.tolist() == ["08:00", "08:05", "08:10"]
    assert forecast.node.values.tolist() == ["A", "B", "C"]
    assert set(forecast) == {name + part for name in ("temp", "rain") for part in ("", "_q0.05", "_q0.95", "_status")}
    informed = model.predict(readings, at="2024-03-04T07:57")  # whose earlier errors correct its bias
    assert forecast.rain.equals(informed.rain)
    assert (abs(forecast.temp - informed.temp) < (informed["temp_q0.95"] - informed["temp_q0.05"]) / 4).all()


def test_too_little_history_says_how_much_is_needed(model, readings):
    with pytest.raises(InputError, match=r"needs 12 steps \(1h\) of history, but there are 11"):
        model.predict(window_ending(readings, "2024-03-04 07:55", 11))


def test_empty_rows_at_the_end_do_not_move_the_origin(model, readings):
    blanked = readings.copy()
    blanked.loc[blanked.time > "2024-03-04 07:55", ["temp", "rain", "pressure"]] = np.nan
    assert model.predict(blanked).origin == np.datetime64("2024-03-04T07:55")


def test_a_moved_model_gives_the_same_forecast_in_a_new_light_process(model, readings, tmp_path):
    model.save(tmp_path / "saved")
    shutil.move(tmp_path / "saved", tmp_path / "moved")
    readings.to_parquet(tmp_path / "fresh.parquet")
    script = (
        "import json, sys, stforecast\n"
        "values = stforecast.load('moved').predict('fresh.parquet').temp.values.tolist()\n"
        "print(json.dumps([values, sorted({'mlflow', 'pytorch_lightning'} & set(sys.modules))]))"
    )
    values, heavy = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert (values, heavy) == (model.predict(readings).temp.values.tolist(), [])
    assert sorted(path.name for path in (tmp_path / "moved").iterdir()) == ["arrays.safetensors", "forecaster.json"]


def test_order_and_letter_case_of_fresh_data_do_not_matter(model, readings):
    shuffled = readings.sample(frac=1, random_state=0).iloc[:, ::-1].rename(columns=str.upper)
    assert model.predict(shuffled.assign(NODE=shuffled.NODE.str.lower())).equals(model.predict(readings))


def test_an_absent_node_is_forecast_from_its_neighbours_and_a_new_one_is_named(model, readings, caplog):
    forecast = model.predict(readings.replace({"node": {"B": "D"}}))
    assert "those of the others: 'D'" in caplog.text
    assert "forecast from neighbours and usual values: 'B'" in caplog.text
    without = readings[readings.node != "B"]
    assert list(forecast.node) == ["A", "B", "C", "D"]
    forecast = model.predict(without)
    warmer = model.predict(without.assign(temp=without.temp + 5))
    assert not warmer.temp.sel(node="B").equals(forecast.temp.sel(node="B"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[table.time.dt.minute == 0], "step is 1h, but the model was trained on a step of 5min"),
        (lambda table: table.assign(time=table.time.min() + (table.time - table.time.min()) / 5), "step is 1min"),
        (lambda table: table.drop(columns="pressure"), "needs 'pressure'"),
        (lambda table: table.assign(temp=np.nan, rain=np.nan), "needs 'temp', 'rain'"),
        (lambda table: table.assign(node=table.node + "x"), "none of its nodes"),
        (lambda table: table.assign(time=table.time.dt.tz_localize("UTC")), "have a zone"),
    ],
)
def test_fresh_data_that_does_not_fit_is_refused_with_the_cause(model, readings, change, message):
    with pytest.raises(InputError, match=message):
        model.predict(change(readings))


def test_a_dead_input_is_named_and_done_without(model, readings, caplog):
    fresh = readings.assign(pressure=np.nan)
    whole, without = (stforecast.backtest(model, table).scores["temp"]["model"] for table in (readings, fresh))
    assert without["mae"] == pytest.approx(whole["mae"], rel=0.15)  # temp owes nothing to it
    assert np.isfinite(model.predict(fresh).to_dataarray()).all()
    assert caplog.text.count("no node has a reading of 'pressure'") == 2
    assert "absent" not in caplog.text


def test_a_humidity_stays_under_100_unless_the_readings_do_not():
    damp = np.random.default_rng(0).normal(98, 5, (300, 1)).clip(max=100)
    table = long_table("A", humidity=damp, occupancy=damp)
    model = quick_train(table, model="persistence")
    highest = model.predict(table, at=table.time[damp[:, 0] == 100].iloc[-1]).max()
    assert highest["humidity_q0.95"] == 100 < highest["occupancy_q0.95"]  # which may count cars
    assert model.predict(table.assign(humidity=table.humidity + 30)).humidity.min() > 100


def test_quantiles_never_cross_and_rain_is_never_negative(model, readings):
    table = stforecast.backtest(with_wild_weights(model), readings).forecasts
    assert ((table["q0.05"] <= table.forecast) & (table.forecast <= table["q0.95"])).all()
    assert table.query("variable == 'rain'")["q0.05"].min() == 0


def test_the_floor_gives_way_when_readings_turn_negative(model, readings):
    assert model.predict(readings.assign(rain=readings.rain - 20))["rain_q0.05"].max() < 0


def test_zoned_times_come_out_zoned_and_a_wide_file_may_have_any_name(tmp_path):
    wide = weather().pivot(index="time", columns="node", values="temp").tz_localize("Europe/Brussels")
    wide.to_parquet(tmp_path / "march.parquet")
    model = stforecast.load(quick_train(tmp_path / "march.parquet").run_folder)
    wide.tz_convert("Asia/Tokyo").to_parquet(tmp_path / "other.parquet")
    here, there = (stforecast.backtest(model, data).forecasts for data in (wide, tmp_path / "other.parquet"))
    assert (str(here.time.dt.tz), str(there.time.dt.tz)) == ("Europe/Brussels", "Asia/Tokyo")
    assert here.forecast.equals(there.forecast)
    assert model.predict(wide).time[0] == (wide.index[-1] + pd.Timedelta("5min")).to_datetime64()
    with pytest.raises(InputError, match=r"data\.timezone"):
        model.predict(wide.tz_localize(None))
    assert model.predict(wide.tz_localize(None), settings={"data.timezone": "Europe/Brussels"}).equals(
        model.predict(wide)
    )


def test_a_short_fresh_file_is_read_in_the_training_files_date_order():
    table = weather(steps=1200)
    table = table.assign(time=table.time.dt.strftime("%d/%m/%Y %H:%M"))
    assert quick_train(table).predict(table.tail(36)).origin == np.datetime64("2024-03-05T03:55")


def test_data_memory_does_not_grow_with_the_horizon():
    values = np.random.default_rng(0).normal(size=(100_000, 50)).astype(np.float32)
    wide = pd.DataFrame(values, pd.date_range("2024-01-01", periods=100_000, freq="5min"))
    peaks = []
    for horizon in (12, 288):
        tracemalloc.start()
        dataset = dataset_of(wide, {"forecast.horizon": horizon, "graph.kind": "none"})
        dataset.windows.batch(dataset.origins(dataset.splits.train)[:16])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] < 10 * values.nbytes


def test_ids_stay_text_in_a_spreadsheet(tmp_path):
    ids = ["=1+1", "@home", "-5", "007", 'a,"b"', "<script>"]
    write_tables([pd.DataFrame({"node": ids, "forecast": -1.5})], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["node"] for row in rows] == ["'=1+1", "'@home", *ids[2:]]
    assert rows[0]["forecast"] == "-1.5"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def failing():
        yield pd.DataFrame({"a": [1]})
        raise RuntimeError

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(RuntimeError):
        write_tables(failing(), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saving_never_overwrites(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="never overwritten"):
        model.save(tmp_path)


def test_a_model_accepts_data_that_is_sparser_than_the_step_it_was_given():
    table = weather()
    model = quick_train(table, {"data.step": "150s"})
    assert model.predict(table).origin == table.time.max().to_datetime64()


def test_a_forecaster_cannot_be_changed(model):
    with pytest.raises(AttributeError):
        model.calibration = None


def test_a_forecast_returns_its_notices_and_logs_none(model, readings, caplog):
    forecast = model.forecast_at(model.read(readings.query("node != 'B'")))
    assert [notice[-4:] for notice in forecast.notices] == ["'B'."]
    assert "absent" not in caplog.text
