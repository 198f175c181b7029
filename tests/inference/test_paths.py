"""Means, chances, totals and sample paths, against processes whose true answers are known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import long_table, quick_train
from scipy.signal import lfilter
from scipy.stats import norm

import stforecast
from stforecast import InputError
from stforecast.config.question import Question
from stforecast.features.windows import Windows
from stforecast.inference.distribution import DistributionFitter
from stforecast.inference.forecast import Forecast
from stforecast.inference.headroom import HEADROOMS
from stforecast.inference.paths import Paths

NODES, MEMORY, HORIZON = list("ABCDEF"), 0.8, 6
# The first three nodes share most of their shocks, and so do the others.
MIXING = np.linalg.cholesky(np.kron(np.eye(2), np.full((3, 3), 0.8)) + 0.2 * np.eye(6))
STATIONS = pd.DataFrame({"id": NODES, "x": range(6), "y": 0, "side": ["west"] * 3 + ["east"] * 3})


def autoregression(shape, seed, start=0):
    """[..., step, node]."""
    shocks = np.random.default_rng(seed).normal(size=(*shape, 6)) @ MIXING.T
    return lfilter([1], [1, -MEMORY], shocks, axis=-2) + start * MEMORY ** np.arange(1, shape[-1] + 1)[:, None]


LEVELS = autoregression((6000,), 0)
TABLE = long_table(NODES, "1h", level=LEVELS)
ORIGINS = np.arange(4799, 5994, 12)
FUTURES = autoregression((2000, HORIZON), 1, LEVELS[ORIGINS][:, None, None])  # [origin, path, lead, node]


@pytest.fixture(scope="module")
def gaussian():
    return quick_train(TABLE, {"train.steps": 300}, horizon=HORIZON, nodes=STATIONS)


@pytest.fixture(scope="module")
def exact(gaussian):
    """The distribution and the forecasts of a network that gives the true quantiles."""
    windows, leads = Windows(gaussian.read(TABLE), gaussian.schema, gaussian.features), np.arange(HORIZON)
    band = np.sqrt(np.cumsum(MEMORY ** (2 * leads)))[:, None, None, None] * norm.ppf([0.05, 0.5, 0.95])

    def forecast(origins):
        medians = LEVELS[origins, None] * MEMORY ** (leads[:, None] + 1)
        quantiles, status = (medians[..., None, None] + band).astype(np.float32), np.zeros((*medians.shape, 1), np.int8)
        return Forecast(quantiles, status, origins, windows.panel.clock, gaussian.schema, None, None, quantiles)

    fitter = DistributionFitter(windows, origins := np.arange(4199, 4794))
    fitter.add(forecast(origins))
    return windows, fitter.distribution(), forecast(ORIGINS)


def column(model, name, table=TABLE, **asked):
    rows = stforecast.backtest(model, table, stride=12, **asked).forecasts
    return rows[name].to_numpy().reshape(len(ORIGINS), -1)


@pytest.mark.parametrize(
    ("asked", "truth"),
    [
        ({"above": 1}, FUTURES > 1),
        ({"above": 2, "over": "6h", "how": "max"}, FUTURES.max(axis=2) > 2),
        ({"below": -1, "over": 3, "how": "min"}, FUTURES.reshape(-1, 2000, 2, 3, 6).min(axis=3) < -1),
        ({"above": 5, "over": 6, "how": "sum"}, FUTURES.sum(axis=2) > 5),
        ({"above": 1, "over": 6, "how": "mean", "by": "all"}, FUTURES.sum(axis=3).mean(axis=2) > 1),
        ({"above": 4, "by": "side"}, FUTURES.reshape(-1, 2000, 6, 2, 3).sum(axis=4)[..., ::-1] > 4),
    ],
)
def test_chances_are_near_the_true_ones(gaussian, exact, asked, truth):
    name = next(f"p_{side}_{asked[side]}" for side in ("above", "below") if side in asked)
    true = truth.mean(axis=1).reshape(len(ORIGINS), -1)
    windows, distribution, forecast = exact
    chances = Paths(windows, distribution, Question.of(asked)).answered(forecast).columns[name]
    assert abs(chances.reshape(true.shape) - true).mean() < 0.015
    # A tiny, brief network adds errors of its own, but is far better than the plain rate.
    assert abs(column(gaussian, name, **asked) - true).mean() < 0.4 * abs(true.mean() - true).mean()


def test_rain_has_its_mass_at_zero_and_means_that_add_up():
    rain, futures = (np.square((values - 1.5).clip(min=0)) for values in (LEVELS, FUTURES))
    table = long_table(NODES, "1h", rain=rain)
    model = quick_train(table, {"train.steps": 400}, horizon=HORIZON)
    wet = column(model, "p_above_0", table, above=0, over=6, how="max")
    assert wet.mean() == pytest.approx((futures.max(axis=2) > 0).mean(), abs=0.1)
    assert column(model, "mean", table, mean=True).mean() == pytest.approx(futures.mean(), rel=0.15)
    assert column(model, "forecast", table).mean() < 0.6 * futures.mean()  # which is why medians must not be summed
    assert model.predict(table, samples=200).rain.min() == 0
    assert model.metrics["test"]["events"]["p_above_0"]["events"] == sum(
        (rain[4799 + lead : 5994 + lead] > 0).sum() for lead in range(1, 7)
    )


def test_bands_and_paths_keep_near_a_top_that_the_nodes_share():
    table, futures = long_table(NODES, "1h", level=LEVELS.clip(max=1.5)), FUTURES.clip(max=1.5)
    model = quick_train(table, {"train.steps": 100}, horizon=HORIZON)
    unaware = replace(model, calibration=replace(model.calibration, by_headroom=np.ones((len(HEADROOMS), 1))))
    true = np.quantile(futures, 0.95, axis=1).reshape(len(ORIGINS), -1)
    errors = [abs(column(own, "q0.95", table) - true).mean() for own in (model, unaware)]
    assert errors[0] < 0.8 * errors[1]
    assert column(model, "p_above_2.5", table, above=2.5).mean() < 0.002


def test_paths_agree_with_the_quantiles_and_go_together_as_the_errors_do(gaussian):
    plain, paths = gaussian.predict(TABLE), gaussian.predict(TABLE, samples=4000).level
    for level, name in ((0.05, "level_q0.05"), (0.5, "level"), (0.95, "level_q0.95")):
        assert paths.quantile(level, "sample").values == pytest.approx(plain[name].values, abs=0.05)
    assert np.corrcoef(paths.values[:, 0].T)[0] == pytest.approx([1, 0.8, 0.8, 0, 0, 0], abs=0.1)
    assert np.corrcoef(paths.values[:, :2, 0].T)[0, 1] == pytest.approx(MEMORY / np.hypot(1, MEMORY), abs=0.07)
    assert paths.equals(stforecast.load(gaussian.run_folder).predict(TABLE, samples=4000).level)


def test_a_backtests_windows_have_what_was_observed_and_the_answer_of_predict(gaussian):
    gappy = TABLE.assign(level=TABLE.level.mask(TABLE.index == 6 * 5900))
    origin, asked = TABLE.time[6 * 5897], {"over": "4h", "how": "sum", "by": "side", "above": "0.50"}
    rows, scores = stforecast.backtest(gaussian, gappy, origin, stride=500, **asked)
    assert list(rows)[8:] == ["status", "observed", "mean", "p_above_0.50"]
    assert rows[["lead", "time", "node"]].values.tolist() == [
        [4, TABLE.time[6 * 5901], side] for side in ("east", "west")
    ]
    assert rows.observed.tolist() == pytest.approx([LEVELS[5898:5902, 3:].sum(), np.nan], nan_ok=True, abs=1e-4)
    assert scores["level"]["model"]["aggregates"]["mae"] == pytest.approx(abs(rows.forecast - rows.observed)[0])
    single = gaussian.predict(gappy, origin, **asked)
    assert single["level_p_above_0.50"].values.ravel() == pytest.approx(rows["p_above_0.50"], abs=0.005)


def test_the_crps_is_that_of_the_true_normal_law(gaussian):
    deviations = np.sqrt(np.cumsum(MEMORY ** (2 * np.arange(HORIZON))))
    expected = deviations * (2 * norm.pdf(0)) / np.sqrt(2)  # σ/√π
    assert gaussian.metrics["test"]["crps_by_lead"] == pytest.approx(expected, rel=0.06)


def test_a_running_totals_paths_never_run_backwards():
    totals = np.random.default_rng(0).gamma(4, 0.1, (1000, 3)).cumsum(axis=0) + 4e7
    table = long_table("ABC", "1h", kwh=totals.round(2))
    model = quick_train(table)
    assert (model.predict(table, samples=50).kwh.diff("time") >= 0).all()
    rows = stforecast.backtest(model, table, mean=True).forecasts.query("lead == 3")
    rises = rows["mean"].to_numpy().reshape(-1, 3) - totals[799:-3]
    assert rises.mean() == pytest.approx(3 * 0.4, rel=0.1)


def test_angles_are_left_out_of_sums_and_stay_on_the_compass():
    random = np.random.default_rng(0)
    table = long_table("AB", wind_direction=random.normal(0, 60, (600, 2)) % 360, x=random.normal(size=(600, 2)))
    model = quick_train(table, {"train.steps": 2, "data.angles": ["wind_direction"]})
    assert set(model.forecast_at(model.read(table)).to_frame().variable) == {"wind_direction", "x"}
    assert not [name for name in model.predict(table, by="all") if "wind" in name]
    paths = model.predict(table, samples=100, mean=True)
    assert 0 <= paths.wind_direction.min() < 30 < 330 < paths.wind_direction.max() <= 360
    assert paths.wind_direction_mean.isnull().all() and paths.x_mean.notnull().all()


def test_the_commands_write_the_answers(gaussian, run):
    TABLE.to_parquet("levels.parquet")
    STATIONS.assign(pair=[*"xxyyz", None]).to_csv("pairs.csv", index=False)
    start = [gaussian.run_folder, "levels.parquet"]
    assert run("predict", *start, "--samples", 3, "--out", "paths.csv")[0] == 0
    assert pd.read_csv("paths.csv")["sample"].tolist() == np.arange(3).repeat(36).tolist()
    status, _, err = run("predict", *start, "--by", "Pair", "--nodes", "pairs.csv", "--below", -2, "--out", "pairs.nc")
    assert status == 0 and "left out 'F'" in err
    assert xr.load_dataset("pairs.nc")["level_p_below_-2"].node.values.tolist() == ["x", "y", "z"]
    status, out, _ = run("backtest", *start, "--stride", 50, "--over", 2, "--as", "max", "--above", 1, "--out", "b.nc")
    assert status == 0 and "Brier skill" in out and "happened" in out
    assert xr.load_dataset("b.nc").level_observed.lead.values.tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"over": "3h"}, "go together"),
        ({"over": "7h", "how": "sum"}, "longer than the model's horizon of 6h"),
        ({"over": "90min", "how": "sum"}, "not a whole number"),
        ({"over": 2, "how": "total"}, "no way"),
        ({"above": "1,5"}, "give a number"),
        ({"above": float("nan")}, "give a number"),
        ({"by": "sides"}, "Did you mean 'side'"),
        ({"samples": 0}, "whole number from 1"),
        ({"abov": 1}, "Did you mean 'above'"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(gaussian, asked, message):
    with pytest.raises(InputError, match=message):
        gaussian.predict(TABLE, **asked)


def test_a_model_of_format_1_says_that_it_has_no_paths():
    folder = Path(__file__).parents[1] / "stored" / "format-1"
    with pytest.raises(InputError, match="format 1"):
        stforecast.predict(folder / "model", folder / "fresh.csv", mean=True)
