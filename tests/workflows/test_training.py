import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import long_table, poison_the_head, quick_train, weather
from mlflow import MlflowClient

import stforecast
from stforecast import ForecastError, InputError
from stforecast.config.overrides import resolve
from stforecast.data.named.freeway import simulate_freeway

CONFIGS = Path(__file__).parents[2] / "configs"


def latest_run():
    client = MlflowClient()
    return client.search_runs([client.get_experiment_by_name("stforecast").experiment_id], max_results=1)[0]


def test_the_run_is_recorded_in_its_folder_and_in_mlflow(model, readings):
    metrics = json.loads((model.run_folder / "metrics.json").read_text())
    client = MlflowClient()
    run = client.get_run(metrics["mlflow_run_id"])
    assert run.info.status == "FINISHED"
    assert (run.data.params["model.hidden"], run.data.params["data.fingerprint"]) == ("8", metrics["fingerprint"])
    assert run.data.metrics["test/mae"] == metrics["test"]["mae"]
    assert run.data.metrics["test/persistence/mae"] == metrics["baselines"]["persistence"]["mae"]
    assert run.data.metrics["test/rain/mae"] == metrics["splits"]["test"]["rain"]["model"]["mae"]
    by_lead = client.get_metric_history(run.info.run_id, "test/mae_by_lead")
    assert sorted((point.step, point.value) for point in by_lead) == list(enumerate(metrics["test"]["mae_by_lead"], 1))
    assert sorted(point.step for point in client.get_metric_history(run.info.run_id, "train/loss")) == [14, 28]
    assert stforecast.predict(f"runs:/{run.info.run_id}/model", readings).equals(model.predict(readings))


def test_training_stops_early_and_keeps_the_best_weights():
    noise = long_table("AB", x=np.random.default_rng(0).normal(size=(300, 2)))
    model = quick_train(
        noise,
        {
            "train.steps": 400,
            "train.closing_share": 0,
            "train.patience": 2,
            "model.dropout": 0,
            "forecast.quantiles": [0.5],
        },
    )
    history = MlflowClient().get_metric_history(model.metrics["mlflow_run_id"], "val/mae")
    curve = {point.step: point.value for point in history}
    best = min(curve, key=curve.get)
    assert (model.metrics["best_step"], max(curve)) == (best, best + 2 * 40)
    assert model.metrics["validation"]["mae"] == pytest.approx(curve[best], rel=1e-5)


def test_the_saved_config_repeats_the_run_and_the_seed_changes_it(readings, tmp_path):
    readings.to_csv(tmp_path / "readings.csv", index=False)
    first = quick_train(tmp_path / "readings.csv", seed=3)
    config = first.run_folder / "config.yaml"
    assert stforecast.train(config=config).metrics["splits"] == first.metrics["splits"]
    assert stforecast.train(config=config, seed=4).metrics["test"] != first.metrics["test"]


def test_a_config_of_a_frame_does_not_fall_back_on_the_sample(model):
    with pytest.raises(InputError, match="a table given in Python"):
        stforecast.train(config=model.run_folder / "config.yaml")


def test_training_leaves_the_callers_random_state_alone(readings):
    before = torch.get_rng_state()
    quick_train(readings)
    assert torch.get_rng_state().equal(before)


def test_a_network_that_returns_nan_fails_the_run(readings, monkeypatch, tmp_path):
    poison_the_head(monkeypatch)
    with pytest.raises(ForecastError, match="not finite"):
        quick_train(readings, out=tmp_path)
    assert latest_run().info.status == "FAILED"
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize("name", ["gcrn2-gru", "gcrn2-lstm", "gcrn2-rnn"])
def test_gaps_dead_sensors_and_constants_train_to_finite_forecasts(name):
    table = weather().assign(constant=5.0)
    table.loc[table.node == "B", ["temp", "rain", "pressure", "constant"]] = np.nan
    table.loc[(table.index % 7 == 0) | table.index.isin(range(900, 1500)), "temp"] = np.nan
    model = quick_train(table, model=name)
    assert model.schema.targets == ("constant", "pressure", "rain", "temp")
    assert np.isfinite(model.predict(table).to_dataarray()).all()


def test_without_a_test_period_validation_is_reported_as_such(readings):
    model = quick_train(readings, {"split.test": 0})
    assert json.loads((model.run_folder / "metrics.json").read_text())["test"] is None
    assert list(model.metrics["splits"]) == ["validation"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target": "tmep"}, "Did you mean 'temp'"),
        ({"horizon": "7min"}, "Use 5min or 10min"),
        ({"horizon": 200}, "1000 steps are too few.*take 2010"),
        ({"horizon": 20_000}, "limited to 10,000"),
    ],
)
def test_a_job_that_cannot_be_done_is_refused_before_a_folder_is_made(readings, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        quick_train(readings, out=tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()


def test_a_run_folder_is_never_overwritten(model, readings):
    with pytest.raises(InputError, match="never overwritten"):
        quick_train(readings, out=model.run_folder)


def test_a_deleted_experiment_does_not_block_training(readings, monkeypatch):
    client = MlflowClient()
    client.delete_experiment(client.create_experiment("gone"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "gone")
    assert client.get_run(quick_train(readings).metrics["mlflow_run_id"]).info.status == "FINISHED"


def test_without_a_graph_nodes_exchange_nothing(readings):
    model = quick_train(readings, {"graph.kind": "none"})
    changed = readings.assign(temp=readings.temp + 9 * (readings.node != "A"))
    assert model.predict(changed).sel(node="A").equals(model.predict(readings).sel(node="A"))


def test_synthetic_jams_travel_upstream_and_repeat_with_the_seed():
    readings = simulate_freeway(seed=1).readings
    assert readings.equals(simulate_freeway(seed=1).readings)
    speed = readings.pivot(index="time", columns="node", values="speed (km/h)")
    by_delay = {delay: speed["synthetic-10"].corr(speed["synthetic-11"].shift(delay)) for delay in range(-4, 5)}
    assert max(by_delay, key=by_delay.get) == 2


def test_on_the_synthetic_freeway_the_graph_matters():
    errors = [
        stforecast.train(
            config=CONFIGS / "traffic.yaml", settings={"train.steps": 120, "model.members": 1, "graph.kind": kind}
        ).metrics
        for kind in ("auto", "none")
    ]
    assert errors[0]["test"]["mae"] < 0.8 * errors[1]["test"]["mae"]


def test_the_weather_config_is_the_default_job_and_beats_persistence():
    model = stforecast.train(config=CONFIGS / "weather.yaml", settings={"train.steps": 100, "model.members": 1})
    assert (model.schema.targets, model.schema.horizon, len(model.schema.nodes)) == (("temperature",), 36, 28)
    assert model.metrics["test"]["mae"] < model.metrics["baselines"]["persistence"]["mae"]
    assert resolve(None) == resolve(CONFIGS / "weather.yaml")


def test_the_log_says_which_weights_were_chosen_and_how_many_steps_follow(readings, capfd):
    metrics = quick_train(readings, {"train.steps": 10}).metrics
    assert (metrics["best_step"], metrics["steps"]) == (7, 10)
    assert "best at step 7. 3 closing steps" in capfd.readouterr().err
