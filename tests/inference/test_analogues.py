"""The analogue forecast: what it gains, which days it draws on, and what must not move it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table, quick_train

import stforecast
from stforecast.features.analogues import EarlierDays
from stforecast.features.windows import Windows
from stforecast.inference.analogues import way_to
from stforecast.models.analogues import Analogues

NODES, DAY = [f"n{node:02}" for node in range(12)], 24


def weekly_pattern(days=50):
    """Each node has its own pattern for each weekday, which under three weeks of training cannot tell apart."""
    random = np.random.default_rng(0)
    pattern = np.tile(random.normal(size=(7 * DAY, len(NODES))), (8, 1))[: days * DAY]
    return random.normal(size=pattern.shape) + 2 * pattern


def trained(values, settings=None):
    table = long_table(NODES, "1h", x=values[: 20 * DAY])
    return quick_train(table, {"split.test": 0, "train.steps": 60} | (settings or {}), horizon=DAY, history=DAY)


def without_analogues(model):
    return replace(model, calibration=replace(model.calibration, analogues=None))


def forecast_of(model, values):
    return model.predict(long_table(NODES, "1h", x=values))["x"].to_numpy()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("analogues"))
        return stforecast.load(trained(weekly_pattern()).run_folder)


def test_earlier_days_tell_what_a_short_training_could_not(model):
    table = long_table(NODES, "1h", x=weekly_pattern())
    own, without = (
        stforecast.backtest(one, table, stride=11).scores["x"]["model"]["mae"]
        for one in (model, without_analogues(model))
    )
    assert own < 0.97 * without


def test_a_forecast_is_the_backtests_and_notices_a_corrected_old_reading(model):
    values = weekly_pattern()
    rows = stforecast.backtest(model, long_table(NODES, "1h", x=values), stride=50).forecasts
    rows = rows[rows.origin == rows.origin.max()]
    stop = (rows.origin.max() - pd.Timestamp("2024-03-01")) // pd.Timedelta("1h") + 1
    expected = rows.pivot(index="lead", columns="node", values="forecast")[NODES]
    np.testing.assert_allclose(forecast_of(model, values[:stop]), expected, atol=1e-3)
    values[: stop - 36 * DAY] *= -1  # only the analogues of the earlier forecasts reach so far back
    np.testing.assert_allclose(forecast_of(model, values[:stop]), forecast_of(replace(model), values[:stop]), atol=1e-5)


def test_with_three_days_of_fresh_data_the_network_forecasts_alone(model):
    values = weekly_pattern()
    values[: -3 * DAY] = np.nan
    np.testing.assert_allclose(forecast_of(model, values), forecast_of(without_analogues(model), values), atol=1e-5)


def test_a_spike_last_week_counts_as_a_gap(model):
    band, ways = np.broadcast_to(np.float32([-1, 0, 1]), (1, DAY, len(NODES), 1, 3)), []
    for planted in (1e4 + np.arange(5), np.nan):
        values = weekly_pattern()
        values[-7 * DAY - 2 : -7 * DAY + 3, 0] = planted
        windows = Windows(model.read(long_table(NODES, "1h", x=values)), model.schema, model.features)
        ways.append(way_to(model.calibration.analogues, band, windows, np.array([len(values) - 1])))
    np.testing.assert_array_equal(*ways)
    assert 0 < abs(ways[0]).max() <= 2  # the band's width


def test_untrained_analogues_give_the_same_hour_by_the_wall_clock():
    times = pd.date_range("2024-03-01", "2024-04-05 06:00", freq="h", tz="Europe/Berlin")
    table = pd.DataFrame({"time": times, "node": "A", "x": (times.hour == 8) * 100.0 + times.hour})
    windows = dataset_of(table, {"forecast.horizon": "3"}).windows
    origins = np.array([len(times) - 1])
    assert set(times.hour[EarlierDays(windows).steps(origins)[0, 1:, -2]]) == {8}
    band = np.broadcast_to(np.float32([-99, 0, 99]), (1, 3, 1, 1, 3))
    way = way_to(Analogues.untrained(1, 3, np.random.default_rng(0)), band, windows, origins)
    np.testing.assert_allclose(windows.features.scaler.restore(way[..., None]).ravel(), [7, 108, 9], atol=1e-2)


def test_without_a_graph_no_node_moves_another():
    values = weekly_pattern(30)
    model, changed = trained(values, {"graph.kind": "none"}), values.copy()
    changed[:, 0] += 1
    assert model.calibration.used_analogues
    np.testing.assert_allclose(forecast_of(model, changed)[:, 1:], forecast_of(model, values)[:, 1:], atol=1e-4)


def test_an_update_keeps_the_perceptron(model):
    table = long_table(NODES, "1h", x=weekly_pattern(35))
    updated = stforecast.update(model, table, settings={"train.steps": 5}).calibration.used_analogues
    np.testing.assert_array_equal(updated.output, model.calibration.analogues.output)


def test_they_get_no_share_where_the_latest_reading_says_all():
    """After one step the network is still persistence, which is right for a random walk."""
    walk = np.random.default_rng(0).normal(size=(30 * 288, 4)).cumsum(axis=0)
    model = quick_train(long_table("ABCD", x=walk), {"split.test": 0, "train.steps": 1, "forecast.quantiles": [0.5]})
    assert model.calibration.analogues and not model.calibration.used_analogues


def test_a_long_record_gives_them_a_fifth_at_most():
    values = np.tile(weekly_pattern(49), (2, 1))
    settings = {"split.test": 0, "train.steps": 10}
    shares = quick_train(long_table(NODES, "1h", x=values), settings).calibration.analogues.shares
    assert 0 < shares.max() <= np.float32(0.2)


def test_they_can_be_turned_off():
    assert trained(weekly_pattern(), {"forecast.blend": False, "train.steps": 2}).calibration.analogues is None
