import json
import os
import signal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import QUICK, QUICK_FLAGS, long_table, runs_of

import stforecast
from stforecast import InputError
from stforecast.imputation.sampler import FillSampler

NODES, STEPS = list("ABCDEF"), 24 * 30
TABLE = pd.DataFrame({"node": NODES, "x": [0, 1, 2, 0, 1, 2], "y": [1, 1, 1, 2, 2, 2]})


@pytest.fixture(autouse=True, scope="module")
def few_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stforecast.imputation.sampler._MOST_TRAINING_ROUNDS", 2)
        yield


def fill(data, settings=None, **flags):
    return stforecast.fill(data, settings=QUICK | (settings or {}), **flags)


def field(seed=0):
    """Weather that all nodes share, a slope along x, and noise of 0.2."""
    rng = np.random.default_rng(seed)
    shared = 4 * np.sin(np.arange(STEPS) * np.pi / 12) + rng.normal(0, 0.7, STEPS).cumsum()
    return shared[:, None] + TABLE.x.to_numpy() + rng.normal(0, 0.2, (STEPS, len(NODES)))


def gaps():
    missing = np.random.default_rng(1).random((STEPS, len(NODES))) < 0.08
    missing[100:270, 0] = missing[:30, 1] = missing[-30:, 2] = missing[400:404] = True
    return missing


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(2)
    is_wet = (rng.random((STEPS, 1)) < 0.15) & (rng.random((STEPS, len(NODES))) < 0.9)
    return {
        "temp": field().round(2),
        "rain": (rng.exponential(2, (STEPS, 1)) * rng.uniform(0.8, 1.2, is_wet.shape) * is_wet).round(1),
        "humidity": (90 + 3 * field(3)).clip(max=100).round(),
        "wind_direction": (5 * field(4)).round() % 360,
        "meter": (5e6 + (1 + field(5) ** 2 / 20).cumsum(axis=0)).round(2),
    }


@pytest.fixture(scope="module")
def result(store, truth):
    given = {name: np.where(gaps(), np.nan, values) for name, values in truth.items()}
    return fill(long_table(NODES, "1h", **given), nodes=TABLE, target=list(truth))


def bands(result, name):
    return [part[..., result.variables.index(name)] for part in (result.lower, result.values, result.upper)]


def test_readings_come_back_as_they_were_and_all_gaps_are_filled_and_marked(result, truth):
    for name, values in truth.items():
        for part in bands(result, name):
            assert np.array_equal(part[~gaps()], values[~gaps()])
        assert np.array_equal(result.filled[..., result.variables.index(name)], gaps())
    assert (result.lower <= result.values).all()
    assert (result.values <= result.upper).all()


def test_a_week_and_both_ends_are_filled_to_about_the_noise(result, truth):
    lower, values, upper = bands(result, "temp")
    errors = abs(values - truth["temp"])
    for part in (errors[100:270, 0], errors[:30, 1], errors[-30:, 2]):
        assert part.mean() < 0.3  # the noise alone gives 0.16
    assert 0.82 < ((lower <= truth["temp"]) & (truth["temp"] <= upper))[gaps()].mean() < 0.97
    assert (upper - lower)[401:403].mean() > 1.5 * (upper - lower)[100:270, 0].mean()


def test_values_keep_within_bounds_and_dry_hours_stay_dry(result, truth):
    assert bands(result, "rain")[0].min() == 0
    assert bands(result, "humidity")[2].max() == 100
    assert (bands(result, "rain")[1][gaps() & (truth["rain"].sum(axis=1, keepdims=True) == 0)] == 0).mean() > 0.9


def test_an_angle_is_filled_across_north(result, truth):
    values = bands(result, "wind_direction")[1]
    assert ((values >= 0) & (values <= 360)).all()
    assert abs((values - truth["wind_direction"] + 180) % 360 - 180)[gaps()].mean() < 3


def test_a_total_never_falls_and_beats_a_straight_line(result, truth):
    lower, values, upper = bands(result, "meter")
    assert (np.diff(values, axis=0) >= 0).all()
    own, week = truth["meter"][:, 0], slice(100, 270)
    assert (
        own[:100][~gaps()[:100, 0]][-1]
        <= lower[week, 0].min()
        <= upper[week, 0].max()
        <= own[270:][~gaps()[270:, 0]][0]
    )
    assert abs(values[week, 0] - own[week]).mean() < 0.5 * abs(np.linspace(own[100], own[269], 170) - own[week]).mean()


def test_the_scores_are_kept_in_the_folder_and_in_mlflow(result):
    overall = result.scores[result.scores.gap == "all"].set_index("variable")
    assert overall.filled.tolist() == [gaps().sum()] * 5
    assert overall.mae["temp"] < overall.mae_interpolation["temp"] / 3
    saved = pd.DataFrame(json.loads((result.run_folder / "metrics.json").read_text()))
    assert saved.mae.tolist() == pytest.approx(result.scores.mae.tolist(), nan_ok=True)
    (run,) = runs_of(result.run_folder)
    assert run.data.metrics["hidden/mae"] == pytest.approx(overall.mae["temp"])
    assert "val/loss" in run.data.metrics


def test_the_table_and_the_dataset_hold_the_same(result):
    table, dataset = result.to_frame(), result.to_dataset()
    assert list(table) == ["time", "node", "variable", "value", "q0.05", "q0.95", "filled"]
    row = table[(table.node == "A") & (table.variable == "rain")].iloc[150]
    cell = dataset.sel(node="A", time=pd.Timestamp("2024-03-01") + pd.Timedelta(hours=150))
    assert (row.time, row.value, row["q0.95"], row.filled) == (
        cell.time,
        cell.rain,
        cell["rain_q0.95"],
        cell.rain_filled,
    )


@pytest.mark.parametrize("replace", [False, True])
def test_a_frozen_stretch_is_replaced_only_on_request(replace):
    values = field()
    values[300:340, 2] = 55.5
    result = fill(long_table(NODES, "1h", temp=values), replace_flagged=replace)
    assert result.filled.sum() == 40 * replace
    assert result.values[300:340, 2, 0] == pytest.approx(field()[300:340, 2] if replace else 55.5, abs=1)
    assert "40 flagged readings at 'C'" in result.notices[0]


def test_nights_and_a_sensor_that_nothing_is_known_of_stay_empty():
    values, night = np.where(gaps(), np.nan, field()), np.arange(STEPS) % 24 < 5
    values[night] = values[:, 5] = np.nan
    result = fill(long_table(NODES, "1h", temp=values)[5 * len(NODES) :])
    expected = night[5:, None] | (np.arange(6) == 5)
    assert np.array_equal(np.isnan(result.values[..., 0]), expected)
    assert not result.filled[expected].any()
    assert "stays empty at 'F'" in result.notices[0]


def test_places_and_a_silent_station_are_kriged():
    values = np.where(gaps(), np.nan, field())
    values[:, 4], values[500:540, 3] = np.nan, 55.5  # a frozen neighbour is no source
    places = pd.DataFrame({"id": ["school"], "x": [0.5], "y": [1.5]})
    result = fill(long_table(NODES, "1h", temp=values), nodes=TABLE, places=places)
    assert result.nodes == (*NODES, "school")
    assert result.filled[:, [4, 6]].all()
    expected = field().mean(axis=1, keepdims=True) + np.array([0, -0.5])
    assert abs(result.values[:, [4, 6], 0] - expected).mean() < 0.25
    assert result.scores.filled.iloc[-1] == result.filled[:, [0, 1, 2, 3, 5]].sum()
    assert (result.upper - result.lower)[:, 6].min() > 0.4


def test_a_grid_comes_back_as_a_grid_and_its_land_stays_empty(run):
    values = np.where(gaps(), np.nan, field())
    values[:, 5] = np.nan
    axes = {"time": pd.date_range("2024", periods=STEPS, freq="1h"), "lat": [50.0, 51], "lon": [3.0, 4, 5]}
    xr.DataArray(values.reshape(-1, 2, 3), axes, name="sst", attrs={"units": "degC"}).to_netcdf("sea.nc")
    assert run("fill", "sea.nc", "--out", "whole.nc", *QUICK_FLAGS)[0] == 0
    with xr.open_dataset("whole.nc") as found:
        assert found.sst.dims == ("time", "lat", "lon")
        assert found.sst.units == "degC"
        assert np.array_equal(found.sst_filled.to_numpy().reshape(-1, 6), gaps() & (np.arange(6) < 5))
        assert np.isnan(found.sst[:, 1, 2]).all()
        assert abs(found.sst[:, 0, 0] - field()[:, 0])[100:270].mean() < 0.3


def test_one_sensor_is_filled_from_its_own_days():
    truth = 10 * np.sin(np.arange(STEPS) * np.pi / 12) + np.random.default_rng(0).normal(0, 0.1, STEPS)
    result = fill(long_table(["A"], "1h", temp=np.where(gaps()[:, 0], np.nan, truth)))
    assert abs(result.values[:, 0, 0] - truth)[gaps()[:, 0]].mean() < 0.2


def test_a_stopped_fill_ends_as_an_unbroken_one(run, monkeypatch):
    long_table(NODES, "1h", temp=np.where(gaps(), np.nan, field())).to_csv("gappy.csv", index=False)
    command, training = ("fill", "gappy.csv", *QUICK_FLAGS, "--out"), FillSampler.training
    status, printed, _ = run(*command, "unbroken.csv")
    assert status == 0
    assert f"Filled {gaps().sum()} of 4,320 values" in printed

    def interrupted(self, step, *rest):
        if step == 25:
            os.kill(os.getpid(), signal.SIGTERM)
        return training(self, step, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(FillSampler, "training", interrupted)
        status, _, notices = run(*command, "resumed.csv")
    assert (status, "--resume" in notices) == (143, True)
    assert "has resumed" not in run("train", "gappy.csv", "--resume", *QUICK_FLAGS)[2]
    assert "has resumed at step 2" in run(*command, "resumed.csv", "--resume")[2]
    pd.testing.assert_frame_equal(pd.read_csv("resumed.csv"), pd.read_csv("unbroken.csv"))


def test_a_table_of_the_users_own_is_not_overwritten(run, tmp_path):
    (tmp_path / "mine.csv").write_text("time,node,variable,value\n2024-01-01,A,temp,1\n")
    for out in ("mine.csv", "my data.csv"):
        status, _, notices = run("fill", "my data.csv", "--out", out)
        assert (status, out in notices) == (2, True)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("steps", "flags", "message"),
    [
        (5, {}, "'temp' has 30 readings, and filling takes 48"),
        (99, {"places": TABLE.assign(node=list("uvwxyz"))}, "coordinates of at least three sensors of 'temp'"),
        (99, {"settings": {"model.name": "gcn"}}, "fill cannot use gcn"),
        (99, {"settings": {"forecast.quantiles": [0.9]}}, "a level on each side"),
    ],
)
def test_what_cannot_be_filled_is_refused(steps, flags, message):
    with pytest.raises(InputError, match=message):
        fill(long_table(NODES, "1h", temp=field()[:steps]), **flags)


def test_a_record_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("stforecast.imputation.record.MOST_VALUES", 4319)
    with pytest.raises(InputError, match="4,320 values are more than the 4,319"):
        fill(long_table(NODES, "1h", temp=field()))


def test_places_count_towards_the_limit():
    places = pd.DataFrame({"x": np.linspace(0, 2, 10_000), "y": 1.5})
    with pytest.raises(InputError, match="there are 100,860,480 values"):  # 10,006 nodes at 10,080 steps
        fill(long_table(NODES, "1h", temp=np.tile(field(), (14, 1))), nodes=TABLE, places=places)
