import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import dataset_of, long_table, quick_train, weather

import stforecast
from stforecast.features.folds import OutOfFoldWindows


def test_the_test_period_has_no_say_in_the_model(model, readings):
    changed = readings.copy()
    changed.loc[changed.time >= changed.time.unique()[800], ["temp", "rain", "pressure"]] *= 1000
    other = quick_train(changed, target=["temp", "rain"])
    for name in ("forecaster.json", "arrays.safetensors"):  # the scaler, the graph and the weights
        assert (other.run_folder / "model" / name).read_bytes() == (model.run_folder / "model" / name).read_bytes()
    assert other.metrics["best_step"] == model.metrics["best_step"]
    assert other.metrics["test"]["mae"] > 50 * model.metrics["test"]["mae"]


@pytest.mark.parametrize("future", ["frozen", "missing", "huge"])
def test_nothing_after_the_origin_changes_the_forecast(model, readings, future):
    times = readings.time.unique()
    origin, data = times[900], readings.copy()
    # A freeze that has only begun, and a gap that a later reading could fill.
    data.loc[(data.node == "A") & data.time.between(times[893], origin), "temp"] = 1.25
    data.loc[(data.node == "B") & data.time.between(times[897], origin), "temp"] = np.nan
    expected = model.predict(data[data.time <= origin])
    data.loc[data.time > origin, "temp"] = {"frozen": 1.25, "missing": np.nan, "huge": 1e6}[future]
    xr.testing.assert_allclose(model.predict(data, at=origin), expected, rtol=1e-6, atol=1e-6)
    table = stforecast.backtest(model, data, start=origin).forecasts.query("origin == @origin and variable == 'temp'")
    assert table.forecast.to_numpy() == pytest.approx(expected.temp.values.ravel(), abs=1e-5)


def test_no_target_time_is_in_two_splits():
    table = long_table("A", x=np.arange(4000)[:, None])
    dataset = dataset_of(table, {"forecast.history": 12, "forecast.horizon": 288})
    restore = dataset.windows.features.scaler.restore
    for period, expected in zip(dataset.splits, (range(12, 2800), range(2800, 3200), range(3200, 4000)), strict=True):
        batch = dataset.windows.batch(dataset.origins(period))
        targets = restore(batch.targets.numpy()[..., None]).round()
        assert np.unique(targets).tolist() == list(expected)
        assert (restore(batch.inputs.readings.numpy()[..., None]).round()[:, -1] == targets[:, 0] - 1).all()


def test_scaling_comes_from_the_training_period_alone():
    scaler = dataset_of(long_table("A", x=np.arange(1000)[:, None])).windows.features.scaler
    assert (scaler.mean[0], scaler.spread[0]) == pytest.approx((349.5, np.sqrt((700**2 - 1) / 12)))


@pytest.mark.parametrize("horizon", [12, 300], ids=["within a day", "longer than a day"])
def test_a_training_target_leaves_no_trace_in_its_windows_usual_values(horizon):
    usual = []
    for reading in (0, 50):
        table = weather("A", steps=4000)
        table.loc[400, "temp"] = reading
        dataset = dataset_of(table, {"data.targets": "temp", "forecast.history": 300, "forecast.horizon": horizon})
        assert dataset.windows.features.calendar.slots == 288
        scaled = OutOfFoldWindows(dataset, dataset.splits.train.stop).batch(np.array([399, 390])).inputs.usual.numpy()
        usual.append(dataset.windows.features.scaler.restore(scaled[..., None]))
    assert usual[1] == pytest.approx(usual[0], abs=1e-3)


def test_a_backtest_inside_the_training_period_says_so_and_is_not_scored(model, readings, caplog):
    times = readings.time.unique()
    early = stforecast.backtest(model, readings, start=times[100])
    assert "699 of 897 origins forecast times that the model was trained or validated on" in caplog.text
    assert early.forecasts.origin.min() == times[100]
    assert early.scores["temp"]["model"]["mae"] == pytest.approx(model.metrics["test"]["mae"], rel=1e-5)
    assert stforecast.backtest(model, readings).forecasts.origin.min() == times[799]


def test_the_test_score_is_the_error_of_the_forecasts_that_users_get(model, readings):
    table = stforecast.backtest(model, readings).forecasts.query("variable == 'temp'")
    joined = table.merge(readings, on=["time", "node"])
    assert (joined.forecast - joined.temp).abs().mean() == pytest.approx(model.metrics["test"]["mae"], rel=1e-5)
    last = pd.merge(joined, readings.rename(columns={"time": "origin", "temp": "last"}), on=["origin", "node"])
    persistence = model.metrics["baselines"]["persistence"]["mae"]
    assert (last["last"] - last.temp).abs().mean() == pytest.approx(persistence, rel=1e-5)
