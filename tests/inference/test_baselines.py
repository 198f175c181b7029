"""The baselines, the verdict against the strongest of them, and the blend towards it."""

import numpy as np
import pytest
from helpers import dataset_of, long_table, quick_train, runs_of

import stforecast
from stforecast.inference.baselines import NAMES, baseline_forecast, baselines_of


def test_last_week_is_the_latest_that_the_origin_knows_and_falls_back_on_the_usual_median():
    values = np.arange(200.0)[:, None]
    values[146] = np.nan
    windows = dataset_of(long_table("A", "1D", x=values), {"forecast.horizon": 9}).windows
    origins = np.array([150])
    last_week, median = (
        windows.features.scaler.restore(
            baseline_forecast(name, windows, origins, windows.batch(origins).inputs)
        ).ravel()
        for name in ("last-week", "usual-median")
    )
    assert last_week == pytest.approx([144, 145, median[2], 147, 148, 149, 150, 144, 145], abs=1e-3)


@pytest.mark.parametrize(
    ("step", "wet", "further"), [("5min", 0.9, []), ("1h", 0.9, ["last-week"]), ("1h", 0.1, ["last-week", "zero"])]
)
def test_a_baseline_takes_part_where_it_makes_sense(step, wet, further):
    random = np.random.default_rng(0)
    rain = random.exponential(size=(1000, 2)) * (random.random((1000, 2)) < wet)
    assert baselines_of(dataset_of(long_table("AB", step, rain=rain)).windows) == {"rain": [*NAMES[:3], *further]}


def test_the_verdict_is_against_the_strongest_baseline():
    random = np.random.default_rng(0)
    values = np.tile(random.normal(0, 5, (7, 3)), (60, 1)) * np.linspace(1, 3, 420)[:, None]
    model = quick_train(long_table("ABC", "1D", x=values), {"train.steps": 2}, horizon=1)
    error, metrics = abs(values[336:] - values[329:-7]).mean(), model.metrics
    assert (metrics["best_baseline"], metrics["baselines"]["last-week"]["mae"]) == (
        "last-week",
        pytest.approx(error, 1e-3),
    )
    assert metrics["skill_vs_best"] == pytest.approx(1 - metrics["test"]["mae"] / error, 1e-3)
    assert runs_of(model.run_folder)[0].data.metrics["test/skill_vs_best"] == pytest.approx(metrics["skill_vs_best"])


@pytest.mark.parametrize("blend", [True, False])
def test_only_a_node_that_clearly_lost_on_validation_moves_towards_its_baseline(blend):
    random = np.random.default_rng(0)
    wave = np.sin(np.arange(2400) * 2 * np.pi / 24) * 5 + random.normal(0, 0.05, 2400)
    table = long_table("AB", "1h", x=np.column_stack([wave, random.normal(0, 0.3, 2400).cumsum()]))
    model = quick_train(table, {"train.steps": 1, "train.learning_rate": 1e-9, "forecast.blend": blend})
    rows = stforecast.backtest(model, table).forecasts.merge(table)
    errors = abs(rows.forecast - rows.x).groupby(rows.node).mean()
    assert (errors["A"] < 0.06) == blend  # the noise alone gives 0.04, and persistence 1.6
    assert not model.calibration.blend[:, 1].any()
