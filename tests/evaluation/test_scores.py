import math

import numpy as np
import pytest
import torch
from helpers import dataset_of, long_table, read

from stforecast import ForecastError
from stforecast.evaluation.scores import Scores
from stforecast.models.baselines import persistence, seasonal
from stforecast.models.batch import Batch, Prediction, Sizes
from stforecast.training.task import ForecastTask

NAN = np.nan


def score(forecast, truth):
    """Both are [origin, lead, node]."""
    forecast, truth = np.array(forecast, float), np.array(truth, float)
    scores = Scores(truth.shape[1], ["x"])
    scores.add(forecast[..., None, None], truth[..., None])
    return scores.summary("x")


@pytest.mark.parametrize("batch", [1, 2])
def test_every_reading_weighs_the_same_at_any_batch_size(batch):
    truth = np.array([[10, NAN, NAN], [0, 0, 0]]).reshape(2, 1, 3, 1)
    scores = Scores(1, ["x"])
    for start in range(0, 2, batch):
        scores.add(np.zeros((batch, 1, 3, 1, 1)), truth[start : start + batch])
    assert (scores.summary("x")["mae"], scores.summary("x")["rmse"]) == (2.5, 5)


def test_the_error_at_a_lead_and_over_all_leads_have_different_names():
    summary = score([[[1], [2], [3]]], [[[0], [0], [0]]])
    assert (summary["mae_by_lead"], summary["mae"]) == ([1, 2, 3], 2)


@pytest.mark.parametrize(("missing", "mae"), [([], 80 / 3), ([0], 15)])
def test_zero_is_a_reading_unless_the_user_says_otherwise(missing, mae):
    panel = read(long_table("A", speed=[[60], [0], [30]]), missing=missing)
    assert score(np.full((3, 1, 1), 50), panel.values)["mae"] == pytest.approx(mae)


@pytest.mark.parametrize("first", [0, NAN])
def test_mape_skips_zero_targets(first):
    assert score([[[5, 55]]], [[[first, 50]]])["mape"] == pytest.approx(10)


def test_nothing_observed_scores_nan():
    summary = score([[[1]]], [[[NAN]]])
    assert all(math.isnan(summary[name]) for name in ("mae", "rmse", "mape"))


def test_a_nan_forecast_is_an_error_and_not_a_gap():
    with pytest.raises(ForecastError):
        score([[[NAN]]], [[[1]]])


def test_variables_are_scored_apart():
    scores = Scores(1, ["pressure", "temperature"])
    scores.add(np.array([101_300.0, 281]).reshape(1, 1, 1, 2, 1), np.array([101_000.0, 280]).reshape(1, 1, 1, 2))
    assert (scores.summary("pressure")["mae"], scores.summary("temperature")["mae"]) == (300, 1)


def test_coverage_and_width_count_only_observed_readings():
    scores = Scores(1, ["x"], (0.05, 0.5, 0.95))
    scores.add(np.tile([0.0, 1, 4], (1, 1, 4, 1, 1)), np.array([4, 5, -1, NAN]).reshape(1, 1, 4, 1))
    assert (scores.summary("x")["coverage"], scores.summary("x")["width"]) == (pytest.approx(1 / 3), 4)


def test_pinball_loss_is_masked_and_takes_the_backbones_penalty():
    prediction = Prediction(torch.tensor([1.0, 2, 6]).expand(1, 1, 1, 2, 1, 3), penalty=7)
    task = ForecastTask(lambda *_: prediction, Sizes(1, 1, 1, 1, 1, 1, 3), (0.1, 0.5, 0.9), first_spread=10).eval()
    step = task.step(Batch(None, torch.tensor([4, NAN]).reshape(1, 1, 2, 1)))
    assert step.loss.item() == pytest.approx((0.1 * 3 + 0.5 * 2 + 0.1 * 2) / 3 + 7)
    assert step.totals["mae"] == (20, 1)


def in_units(baseline, windows, origins):
    return windows.features.scaler.restore(baseline(windows.batch(np.array(origins)).inputs).numpy()[..., None])


def test_persistence_repeats_the_last_reading_however_old():
    values = np.arange(400.0)[:, None] * [1, 1]
    values[300:350, 1] = NAN
    windows = dataset_of(long_table("AB", x=values), {"forecast.horizon": 2}).windows
    origins = np.arange(290, 360)
    expected = np.column_stack([origins, np.where((origins >= 300) & (origins < 350), 299, origins)])
    assert in_units(persistence, windows, origins)[:, 1, :, 0, 0] == pytest.approx(expected)


def test_the_seasonal_baseline_is_the_training_mean_at_that_hour():
    random = np.random.default_rng(0)
    values = np.tile(np.arange(24.0), 20)[:, None] + random.normal(0, 0.1, (480, 1))
    windows = dataset_of(long_table("A", "1h", x=values), {"forecast.horizon": 24}).windows
    expected = values[:336].reshape(14, 24).mean(axis=0)
    assert in_units(seasonal, windows, [431]).ravel() == pytest.approx(expected, abs=0.01)
