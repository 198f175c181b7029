"""`monitor`, on simulated sensors that share their weather."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, quick_train
from mlflow import MlflowClient

import stforecast
from stforecast.inference.departures import departures, runs_of

NODES = ["=A", *"BCDEFGHIJKLMNOP"]
STEPS, TRAINED, BREAK = 1100, 800, 950
TIMES = pd.date_range("2024-03-01", periods=STEPS, freq="1h")


def simulated(seed=0):
    random, shape = np.random.default_rng(seed), (STEPS, len(NODES))
    weather = np.convolve(random.normal(0, 0.6, STEPS + 23), np.ones(24), "valid")[:, None]
    day = np.sin(np.arange(STEPS) * 2 * np.pi / 24)[:, None]
    is_wet = random.random((STEPS, 1)) < 0.2
    return {
        "temp": 20 + 3 * day + weather + random.normal(0, 0.3, shape),
        "wind": (25 * weather + random.normal(0, 8, shape)) % 360,
        "meter": 5e4 + (10 + 3 * day + random.normal(0, 0.5, shape)).cumsum(axis=0),
        "rain": is_wet * random.exponential(2, (STEPS, 1)) * random.uniform(0.7, 1.3, shape),
    }


def table(values, since=0):
    return long_table(NODES, "1h", **values).iloc[since * len(NODES) :]


def named(result):
    return {(alarm["node"], alarm["variable"], alarm["kind"]) for alarm in result.alarms if alarm["node"]}


@pytest.fixture(scope="module")
def trained(store):
    settings = {"data.angles": ["wind"], "data.totals": ["meter"], "split.test": 0, "graph.kind": "none"}
    return quick_train(table(simulated()).head(TRAINED * len(NODES)), settings)


@pytest.mark.parametrize("since", [0, STEPS - 7 * 24 - 48], ids=["with the training period", "latest days"])
def test_each_fault_is_named_with_its_start(trained, since):
    values, random = simulated(), np.random.default_rng(1)
    temp, wind, meter, rain = (series[BREAK:] for series in values.values())
    temp[:, 0] = np.nan
    temp[:, 2] = temp[0, 2]
    temp[:, 4] = 0
    temp[:, 6] += 5
    temp[:, 8] = 20 + 3 * (temp[:, 8] - 20)
    temp[:, 10] += random.normal(0, 4, len(temp))
    temp[:, 12] = 40 - temp[:, 12]
    wind[:, 1] = (wind[:, 1] + 180) % 360
    meter[:, 3] = meter[0, 3]
    rain[:, 5] = 0
    result = stforecast.monitor(trained, table(values, since))
    kinds = ("silent", "stuck", "zero", "shifted", "rescaled", "noisy", "at_odds")
    others = {("B", "wind", "shifted"), ("D", "meter", "zero"), ("F", "rain", "zero")}
    assert named(result) == {(node, "temp", kind) for node, kind in zip(NODES[::2], kinds, strict=False)} | others
    for alarm in filter(lambda alarm: alarm["node"], result.alarms):
        assert abs(pd.Timestamp(alarm["start"]) - TIMES[BREAK]) <= pd.Timedelta("12h"), alarm
        assert pd.Timestamp(alarm["end"]) >= TIMES[-12], alarm


@pytest.mark.parametrize("since", [0, TRAINED])
def test_weather_that_all_share_is_the_models_trouble_and_no_sensors(trained, since):
    values = simulated()
    values["temp"][BREAK:] += 10 + np.random.default_rng(1).normal(0, 10, (STEPS - BREAK, 1))
    result = stforecast.monitor(trained, table(values, since))
    assert named(result) == set()
    (alarm,) = (alarm for alarm in result.alarms if (alarm["variable"], alarm["kind"]) == ("temp", "error"))
    assert abs(pd.Timestamp(alarm["start"]) - TIMES[BREAK]) <= pd.Timedelta("12h")


def test_a_band_that_falls_behind_the_errors_raises_the_coverage_alarm(trained):
    values, count = simulated(), STEPS - BREAK
    assert [alarm for alarm in stforecast.monitor(trained, table(values)).alarms if alarm["variable"] == "temp"] == []
    values["temp"][BREAK:] += (np.geomspace(2, 2000, count) * np.random.default_rng(1).normal(size=count))[:, None]
    alarms = stforecast.monitor(trained, table(values)).alarms
    (alarm,) = (own for own in alarms if (own["variable"], own["kind"]) == ("temp", "coverage"))
    assert alarm["node"] is None and abs(pd.Timestamp(alarm["start"]) - TIMES[BREAK]) <= pd.Timedelta("2D")
    rows = stforecast.backtest(trained, table(values)).forecasts.query("variable == 'temp'")
    rows = rows[rows.time >= alarm["start"]]
    missed = 100 * (1 - rows.observed.between(rows["q0.05"], rows["q0.95"]).mean())
    said, due = map(int, re.findall(r"(\d+)%", alarm["evidence"]))
    assert said > 2.5 * due == 25 and said == pytest.approx(missed, abs=12)  # it forecasts from a fifth of the origins


def test_a_stray_id_is_mentioned_and_raises_no_alarm(trained, run):
    rows = table(simulated(), STEPS - 24)
    pd.concat([rows, rows[rows.node == "B"].head(3).assign(node="Z", temp=0.0)]).to_parquet("fresh.parquet")
    status, printed, _ = run("monitor", trained.run_folder, "fresh.parquet")
    assert status == 0 and "New to the model" in printed and "'Z'" in printed
    assert json.loads(run("monitor", trained.run_folder, "fresh.parquet", "--json")[1])["unknown_nodes"] == ["Z"]


@pytest.mark.parametrize("start", [None, TIMES[BREAK - 24]])
def test_new_sensors_are_held_against_their_first_readings(trained, start):
    values, installed = simulated(), TRAINED + 40
    temp = 100 * (values["temp"][:, :4] + np.random.default_rng(1).normal(0, 0.2, (STEPS, 4)))
    temp[BREAK:, 1] += 500
    temp[BREAK:, 2:] = np.nan, 0
    new = long_table("WXYZ", "1h", temp=temp).iloc[installed * 4 :]
    result = stforecast.monitor(trained, pd.concat([table(values), new]), start)
    assert result.unknown_nodes == (*"WXYZ",) and "W" in set(result.weekly.node)
    # Their errors are a hundred times the others', which is not the model's fault.
    alarms = [own for own in result.alarms if own["variable"] == "temp"]
    assert {(own["node"], own["kind"]) for own in alarms} == {("X", "shifted"), ("Y", "silent"), ("Z", "zero")}
    assert all(abs(pd.Timestamp(own["start"]) - TIMES[BREAK]) <= pd.Timedelta("12h") for own in alarms)


def test_a_move_that_the_node_table_tells_of_is_no_fault(store, run):
    temp, places = simulated()["temp"], pd.DataFrame({"node": NODES, "x": np.arange(16) % 4, "y": np.arange(16.0) // 4})
    model = quick_train(long_table(NODES, "1h", temp=temp[:TRAINED]), {"split.test": 0}, nodes=places)
    places.loc[[1, 2, 3], "y"] = 3.5
    places.to_csv("now.csv", index=False)
    temp[TRAINED + 40 :, [1, 2]] += 8
    temp[BREAK:, 2] -= 16  # one breaks at its new place,
    temp[TRAINED:, 3] = np.nan  # and one was never plugged in again
    long_table(NODES, "1h", temp=temp).to_parquet("fresh.parquet")
    assert ("B", "temp", "shifted") in named(stforecast.monitor(model, "fresh.parquet"))
    result = json.loads(run("monitor", model.run_folder, "fresh.parquet", "--nodes", "now.csv", "--json")[1])
    alarms = [(own["node"], own["kind"], own["start"]) for own in result["alarms"] if own["node"]]
    assert alarms == [("D", "silent", TIMES[TRAINED].isoformat()), ("C", "shifted", TIMES[BREAK].isoformat())]
    assert result["unknown_nodes"] == ["B", "C"]
    assert run("monitor", model.run_folder, "fresh.parquet", "--nodes", "now.csv", "--out", "now.csv")[0] == 2


def test_an_outage_of_all_sensors_is_one_alarm(trained):
    rows = table(simulated())
    alarms = stforecast.monitor(trained, rows[~rows.time.between(TIMES[900], TIMES[929])]).alarms
    silent = [(own["node"], own["start"], own["end"]) for own in alarms if own["kind"] == "silent"]
    assert silent == [(None, TIMES[900].isoformat(), TIMES[929].isoformat())] * 4  # one for each variable


def test_too_few_readings_are_no_all_clear(trained, caplog):
    with pytest.raises(stforecast.InputError, match=r"needs 12 steps .* there are 5 after"):
        stforecast.monitor(trained, table(simulated()).head((TRAINED + 5) * len(NODES)))
    result = stforecast.monitor(trained, table(simulated(), STEPS - 13))
    assert (result.alarms, result.model_judged, len(result.weekly)) == ([], False, 0)
    assert "Only the sensors were judged" in caplog.text


@pytest.mark.parametrize("out", ["weeks.csv", "weeks.parquet"])
def test_readings_too_few_for_a_forecast_give_an_empty_table(trained, run, out):
    table(simulated(), STEPS - 13).to_parquet("fresh.parquet")
    assert run("monitor", trained.run_folder, "fresh.parquet", "--out", out)[0] == 0
    weekly = (pd.read_csv if out.endswith("csv") else pd.read_parquet)(out)
    assert weekly.empty and list(weekly) == ["week", "node", "variable", "count", "mae", "bias", "coverage"]


def test_weekly_errors_are_those_of_a_backtest(trained):
    rows, start = table(simulated()).head((TRAINED + 20) * len(NODES)), TIMES[TRAINED]
    forecasts = stforecast.backtest(trained, rows).forecasts.query("variable == 'temp' and node == 'B'")
    weekly = stforecast.monitor(trained, rows).weekly.query("variable == 'temp' and node == 'B'")
    assert weekly.week.tolist() == [str((start - pd.Timedelta(days=start.day_of_week)).date())]
    assert weekly["count"].item() == len(forecasts) == 18 * 3
    assert weekly.mae.item() == pytest.approx((forecasts.forecast - forecasts.observed).abs().mean(), rel=1e-4)


def test_the_command_exits_with_3_writes_and_logs(trained, run):
    values = simulated()
    values["temp"][900:960, 0] += 6
    table(values).to_parquet("fresh.parquet")
    status, printed, _ = run("monitor", trained.run_folder, "fresh.parquet", "--json", "--out", "weeks.csv")
    alarms = json.loads(printed)["alarms"]
    (alarm,) = (own for own in alarms if own["node"])
    assert (status, list(alarm)) == (3, ["node", "variable", "kind", "start", "end", "evidence"])
    assert list(alarm.values())[:5] == ["=A", "temp", "shifted", TIMES[900].isoformat(), TIMES[959].isoformat()]
    assert pd.read_csv("weeks.csv").node[0] == "'=A"
    client = MlflowClient()
    latest = client.search_runs([client.get_experiment_by_name("stforecast").experiment_id], max_results=1)[0]
    assert latest.data.metrics["monitor/alarms"] == len(alarms)

    later = run("monitor", trained.run_folder, "fresh.parquet", "--start", TIMES[-24], "--out", "weeks.csv")
    assert later[0] == 0 and later[1].startswith("No alarm at the sensors")
    assert run("monitor", trained.run_folder, "fresh.parquet", "--out", "my data.csv")[0] == 2


def test_a_failing_store_costs_no_result(trained, run, monkeypatch):
    values = simulated()
    values["temp"][BREAK:, 1] = 0
    table(values, BREAK).to_parquet("fresh.parquet")
    Path("broken.db").write_text("not a database")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///broken.db")
    status, printed, notices = run("monitor", trained.run_folder, "fresh.parquet")
    assert status == 3 and "150 readings of 0" in printed and "MLflow cannot be reached" in notices


def test_a_single_sensor_is_judged_by_its_own_past():
    temp = simulated()["temp"][:, :1]
    model = quick_train(long_table("A", "1h", temp=temp[:TRAINED]), {"split.test": 0})
    assert named(stforecast.monitor(model, long_table("A", "1h", temp=temp))) == set()
    temp[BREAK:, 0] += np.random.default_rng(1).normal(0, 8, STEPS - BREAK)
    assert named(stforecast.monitor(model, long_table("A", "1h", temp=temp))) == {("A", "temp", "noisy")}


def test_a_model_of_format_1_is_monitored():
    folder = Path(__file__).parents[1] / "stored" / "format-1"
    model = stforecast.load(folder / "model")
    schema, random = model.schema, np.random.default_rng(0)
    means, spreads = model.features.scaler.mean, model.features.scaler.spread
    noise = random.normal(0, 0.1, (len(means), 400, len(schema.nodes)))
    values = dict(zip(schema.variables, means[:, None, None] + spreads[:, None, None] * noise, strict=True))
    values[schema.targets[0]][200:, 1] = np.nan
    rows = long_table(schema.nodes, schema.clock.step, schema.clock.time(schema.seen_steps), **values)
    assert (schema.nodes[1], schema.targets[0], "silent") in named(stforecast.monitor(model, rows))


def test_separate_departures_of_one_sensor_stay_apart():
    residuals = np.random.default_rng(0).normal(0, 1, (2000, 8))
    residuals[1100:1150, 3] += 10
    residuals[1900:, 3] += 10
    peers = (np.arange(8)[:, None] + np.arange(1, 6)) % 8
    found = list(runs_of(departures(residuals, peers, 1000, 1000, 12, 12)))
    assert [node for node, _ in found] == [3, 3]
    assert np.allclose([(run.start, run.stop) for _, run in found], [(1100, 1150), (1900, 2000)], atol=4)


def test_a_long_period_gives_chance_no_more_alarms_and_the_present_is_judged_as_keenly():
    random, peers = np.random.default_rng(0), (np.arange(40)[:, None] + np.arange(1, 6)) % 40
    weekly_scale = np.exp(random.normal(0, 0.4, (600, 40))).repeat(7, axis=0)  # calm and unsettled spells
    residuals = random.normal(0, 1, weekly_scale.shape) * weekly_scale
    residuals[-14:, 0] += 6
    for first in (len(residuals) - 28, 700):
        is_departed = departures(residuals, peers, 700, first, 7, 7)
        assert is_departed[-14:, 0].all() and is_departed[:, 1:].any(axis=0).sum() <= 1
