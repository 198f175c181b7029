import numpy as np
import pytest
from helpers import long_table, quick_train
from scipy.signal import lfilter
from scipy.stats import norm

import stforecast
from stforecast.inference.bands import Bands

LEVELS = (0.05, 0.25, 0.5, 0.95)
NO_FLOOR = np.array([-np.inf])


def band_of_one(errors):
    """Every quantile lies 1 from a median of 0."""
    return np.broadcast_to(np.float32([-1, -1, 0, 1]), (*errors.shape, 4))


def test_each_lead_is_stretched_to_the_quantiles_of_its_own_errors():
    spreads = np.array([0.5, 3])
    errors = np.random.default_rng(0).normal(size=(4, 2, 20_000, 1)) * spreads[:, None, None]
    errors[:, :, ::7] = np.nan
    bands = Bands(LEVELS, NO_FLOOR, np.ones(1), False)
    stretch = bands.factors_for(bands.count(band_of_one(errors), errors).sum(axis=0))
    stretched = bands.calibrated(band_of_one(errors)[:1, :, :1], stretch[:, None])
    assert stretched[0, :, 0, 0] == pytest.approx(np.outer(spreads, norm.ppf(LEVELS)), rel=0.02)


def test_an_edge_on_the_floor_does_not_narrow_the_other():
    rain = np.maximum(np.random.default_rng(0).normal(size=(1, 1, 50_000, 1)), 0)
    quantiles, bands = (
        np.broadcast_to(np.float32([0, 0, 1]), (*rain.shape, 3)),
        Bands((0.05, 0.5, 0.95), np.zeros(1), np.ones(1), False),
    )
    assert bands.factors_for(bands.count(quantiles, rain)[0])[0, 0, 2] == pytest.approx(norm.ppf(0.95), rel=0.02)


def test_stretched_quantiles_keep_their_order():
    quantiles = band_of_one(np.zeros((1, 1, 1, 1)))
    stretched = Bands(LEVELS, NO_FLOOR, np.ones(1), False).calibrated(quantiles, np.float32([[[[1, 2, 1, 1]]]]))
    assert stretched.ravel() == pytest.approx([-2, -2, 0, 1], abs=1e-3)


@pytest.fixture(scope="module")
def stormy():
    """Noise that is three times as large from step 1,000, and a model that has seen only the first 800."""
    noise = np.random.default_rng(0).normal(size=(2000, 20)) * np.where(np.arange(2000) < 1000, 1, 3)[:, None]
    table = long_table([f"n{node}" for node in range(20)], x=noise)
    return table, quick_train(table[: 20 * 800], {"split.test": 0, "split.val": 0.25}, model="seasonal")


def test_the_band_follows_a_change_of_season(stormy):
    table, model = stormy
    times = table.time.unique()
    calm = stforecast.backtest(model, table[table.time < times[1000]]).scores["x"]["model"]
    wild = stforecast.backtest(model, table, start=times[1330]).scores["x"]["model"]
    assert calm["coverage"] == pytest.approx(0.9, abs=0.02)
    assert wild["coverage"] == pytest.approx(0.89, abs=0.02)
    assert wild["width"] > 2 * calm["width"]


def test_the_band_widens_within_a_few_forecasts_of_an_unsettled_spell(stormy):
    table, model = stormy
    times = table.time.unique()
    onset = stforecast.backtest(model, table[table.time < times[1070]], start=times[1030]).scores["x"]["model"]
    # The errors of the last 64 origins, a sixth of them wild, would give a band of ±2.3, which holds 56 %.
    assert onset["coverage"] > 0.7


def test_without_a_graph_each_nodes_band_follows_its_own_errors_alone(stormy):
    table, _ = stormy
    times, settings = table.time.unique(), {"split.test": 0, "split.val": 0.25, "graph.kind": "none"}
    model = quick_train(table[: 20 * 800], settings, model="seasonal")
    assert stforecast.backtest(model, table, times[1330]).scores["x"]["model"]["coverage"] == pytest.approx(
        0.88, abs=0.02
    )
    alone = table.assign(x=table.x.where(table.node == "n3", 0.1 * table.x)).query("node != 'n4'")
    assert model.predict(alone).sel(node="n3").equals(model.predict(table).sel(node="n3"))


def test_a_target_that_no_node_reports_gets_the_band_of_its_usual_values():
    random = np.random.default_rng(0)
    wandering = lfilter([0.2], [1, -0.98], random.normal(size=(3000, 1)), axis=0) + random.normal(0, 0.02, (3000, 4))
    table = long_table("ABCD", step="1h", x=wandering, y=random.normal(size=(3000, 4)), wind_direction=9 * wandering)
    model = quick_train(table, {"train.steps": 100, "data.angles": ["wind_direction"]}, model="persistence")
    heard, unheard = (model.predict(part) for part in (table, table.assign(x=np.nan, wind_direction=np.nan)))

    def width(forecast, name):
        return float((forecast[f"{name}_q0.95"] - forecast[f"{name}_q0.05"]).mean())

    assert width(unheard, "x") == pytest.approx(2 * norm.ppf(0.95) * wandering[:2400].std(), rel=0.25)
    assert width(unheard, "x") > 2 * width(heard, "x")
    assert width(unheard, "wind_direction") == pytest.approx(0.9 * 360)
    assert width(unheard, "y") == width(heard, "y")


def test_made_up_times_hide_neither_what_was_seen_nor_what_is_new(stormy):
    table, _ = stormy
    settings = {"split.test": 0, "split.val": 0.25, "data.dated": False}
    model = quick_train(table[20 * 100 : 20 * 800], settings, model="seasonal")

    def scores(first, stop):
        part = table[20 * first : 20 * stop]
        return stforecast.backtest(model, part.assign(time=table.time[: len(part)].to_numpy())).scores["x"]["model"]

    # Origins 799 to 896 are new, and so are 11 to 96.
    assert [scores(first, 900)["count"] / (3 * 20) for first in (100, 500, 0)] == [98, 98, 98 + 86]
    assert scores(1000, 2000)["coverage"] > 0.8  # the stored band would hold 0.42

    revised = table[20 * 100 : 20 * 900].copy()
    revised.loc[revised.index[[5, 4000]], "x"] += 1
    assert stforecast.backtest(model, revised).scores["x"]["model"]["count"] == 98 * 3 * 20
    with pytest.raises(stforecast.InputError, match="--start"):
        stforecast.backtest(model, revised[revised.node != revised.node.iloc[0]])


def test_a_forecast_has_the_backtests_band_wherever_its_file_starts(stormy):
    table, model = stormy
    times = table.time.unique()
    rolled = stforecast.backtest(model, table, start=times[1100], stride=7).forecasts.query("origin == @times[1170]")
    for first in (0, 801, 803):
        single = model.predict(table[table.time.between(times[first], times[1170])])
        assert single["x_q0.95"].values.ravel() == pytest.approx(rolled["q0.95"].to_numpy(), rel=1e-4)


def test_a_short_history_gets_the_stored_band_and_changed_readings_are_not_taken_from_memory(stormy):
    table, model = stormy

    def width(readings):
        forecast = model.predict(readings)
        return float((forecast["x_q0.95"] - forecast["x_q0.05"]).mean())

    stored, long = width(table[-20 * 12 :]), width(table)
    assert stored == pytest.approx(width(table[: 20 * 560]), rel=1e-4)  # the training period gives no errors either
    assert long > 2 * stored > 1.5 * width(table.assign(x=table.x / 3))


def test_a_few_validation_errors_barely_move_the_stored_band():
    noise = long_table("A", step="1h", x=np.random.default_rng(0).normal(size=(200, 1)))
    stretch = quick_train(noise, {"train.steps": 150}, horizon=12, model="seasonal").calibration.by_lead
    assert 0.6 < stretch.min() <= stretch.max() < 1.5


@pytest.mark.parametrize("noisy", ["node", "time"])
def test_bands_hold_at_each_node_and_time_of_day(noisy):
    """This model's own band is the same everywhere, so calibration has to do it all."""
    is_noisy = np.arange(20) < 5 if noisy == "node" else np.arange(3000)[:, None] % 24 < 6
    values = np.random.default_rng(0).normal(size=(3000, 20)) * np.where(is_noisy, 2, 1)
    table = long_table([f"n{node:02}" for node in range(20)], "1h", x=values)
    model = quick_train(table, {"train.steps": 150}, model="seasonal")
    rows = stforecast.backtest(model, table).forecasts.merge(table)
    group = rows.node < "n05" if noisy == "node" else rows.time.dt.hour < 6
    held = rows.x.between(rows["q0.05"], rows["q0.95"]).groupby(group).mean()
    assert held.tolist() == pytest.approx([0.9, 0.9], abs=0.04)  # one band for all would hold 0.97 and 0.70
