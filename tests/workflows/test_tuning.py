import json
import subprocess
import sys
import time

import pandas as pd
import pytest
from helpers import QUICK, QUICK_FLAGS, runs_of
from mlflow import MlflowClient

import stforecast

TRIALS = 3
SEARCH = {"train.learning_rate": "0.001..0.05", "model.hidden": [4, 8]}
JOB = ["--target", "temp", "--horizon", "3", "--trials", str(TRIALS), *QUICK_FLAGS]
JOB += [part for key, values in SEARCH.items() for part in ("--search", f"{key}={values}")]


def tune(data, out, trials=TRIALS, search=SEARCH):
    return stforecast.tune(data, target="temp", horizon=3, trials=trials, search=search, settings=QUICK, out=out)


@pytest.fixture(scope="module")
def data(readings, tmp_path_factory):
    path = tmp_path_factory.mktemp("tuning") / "data.parquet"
    readings.to_parquet(path)
    return path


@pytest.fixture(scope="module")
def tuning(data):
    return tune(data, data.parent / "out")


def test_the_best_config_trains_to_the_score_of_the_best_trial(tuning):
    best = tuning.trials.loc[tuning.trials.loss.idxmin()]
    assert tuning.best == best[list(SEARCH)].to_dict()
    assert stforecast.train(config=tuning.config).metrics["validation"]["mae"] == pytest.approx(best.mae, rel=1e-5)


def test_the_first_trial_has_the_settings_as_given(tuning):
    assert tuning.trials.loc[1, "model.hidden"] == QUICK["model.hidden"]


def test_the_first_trial_has_what_training_would_choose_from_the_data(data, tmp_path):
    search = {"train.batch_size": "2..500", "forecast.history": list(range(2, 40))}
    assert tune(data, tmp_path, 1, search).best == {"train.batch_size": 24, "forecast.history": "12"}


def test_a_search_stops_if_its_file_changes_meanwhile(readings, tmp_path, monkeypatch):
    readings.to_parquet(path := tmp_path / "live.parquet")
    monkeypatch.setattr("stforecast.workflows.tune._save", lambda *_: readings.head(2700).to_parquet(path))
    with pytest.raises(stforecast.InputError, match="The data has changed since"):
        tune(path, tmp_path / "out")


def test_the_test_period_is_neither_used_nor_scored(tuning, readings, tmp_path):
    is_late = readings.time >= readings.time.unique()[800]
    altered = tune(readings.assign(temp=readings.temp.mask(is_late, readings.temp * 1000)), tmp_path, trials=2)
    pd.testing.assert_frame_equal(altered.trials.sort_index(), tuning.trials.sort_index().head(2))
    metrics = json.loads((tmp_path / "trial-001" / "metrics.json").read_text())
    assert (metrics["test"], list(metrics["splits"])) == (None, ["validation"])
    assert metrics["steps"] == metrics["history"][-1]["step"]  # closing steps would change no score


def test_a_search_that_is_killed_halfway_ends_as_an_unbroken_one(tuning, data, run, tmp_path):
    arguments, out = ["tune", str(data), *JOB, "--out", "out"], tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "stforecast", *arguments]) as process:
        while not (out / "trial-002" / "checkpoints" / "last.ckpt").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in out.glob("trial-001/metrics.json")}
    assert (process.returncode, len(finished)) == (-9, 1)

    status, printed, notices = run(*arguments)
    assert status == 0 and "trials are finished already" in notices
    assert printed.splitlines()[-1].endswith("train --config out/best.yaml")
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    assert (out / "best.yaml").read_text() == tuning.config.read_text()
    resumed, unbroken = (pd.read_csv(folder / "trials.csv") for folder in (out, tuning.config.parent))
    pd.testing.assert_frame_equal(resumed, unbroken, rtol=1e-4)


def test_a_trial_that_is_far_behind_is_stopped_early(data, tmp_path, monkeypatch):
    rates = iter([0.01, 0.011, 0.012, 1e-7])
    monkeypatch.setattr("optuna.samplers.TPESampler.sample_independent", lambda *_: next(rates))
    monkeypatch.setattr("stforecast.workflows.tune._holds", lambda *_: False)
    trials = tune(data, tmp_path, 4, {"train.learning_rate": "1e-7..0.1"}).trials.sort_index()
    assert list(trials.state) == ["complete"] * 3 + ["pruned"]
    client = MlflowClient()
    experiment = client.get_experiment_by_name("stforecast").experiment_id
    (pruned,) = client.search_runs([experiment], f"tags.run_folder = '{tmp_path / 'trial-004'}'")
    assert [point.step for point in client.get_metric_history(pruned.info.run_id, "val/loss")] == [14]
    assert (pruned.data.tags["pruned"], pruned.data.tags["outcome"]) == ("true", "pruned")
    assert pruned.info.run_name.startswith("trial 4")


def test_mlflow_ranks_the_trials_as_the_search_does_when_the_winner_changes(data, tmp_path, monkeypatch):
    rates = iter([1e-7, 0.01])
    monkeypatch.setattr("optuna.samplers.TPESampler.sample_independent", lambda *_: next(rates))
    monkeypatch.setattr("stforecast.workflows.tune._holds", lambda *_: False)
    for count in (1, 2):
        losses = tune(data, tmp_path, count, {"train.learning_rate": "1e-7..0.1"}).trials.loss
    first, second, parent = (runs_of(tmp_path / name)[0].data for name in ("trial-001", "trial-002", ""))
    assert [run.metrics["tune/loss"] for run in (first, second, parent)] == [losses[1], losses[2], losses.min()]
    assert [run.tags.get("outcome") for run in (first, second)] == [None, "best"]
    assert first.tags["mlflow.runColor"] != second.tags["mlflow.runColor"]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("split.val=0.1..0.2", "would not be scored alike"),
        ("model.hiden=[8]", "Did you mean 'model.hidden'"),
        ("model.dropout=0.5..0.1", "rising numbers"),
        ("forecast.history=1h..3h", 'takes a list, like "[1h, 3h]"'),
        ("model.dropout=0..2", "less than 1"),
    ],
)
def test_a_bad_search_is_refused_by_name(run, search, message):
    status, out, err = run("tune", "my data.csv", "--search", search)
    assert (status, out) == (2, "")
    assert message in err


def test_a_search_in_which_the_input_fails_every_trial_exits_2_and_can_be_tried_again(run, monkeypatch):
    def refuse(*_, **__):
        raise stforecast.InputError("Install it.")

    search = ["tune", "my data.csv", "--trials", 1, *QUICK_FLAGS, "--set", "train.steps=2"]
    with monkeypatch.context() as patch:
        patch.setattr("stforecast.workflows.tune.run_job", refuse)
        status, _, err = run(*search)
    assert status == 2 and "No trial has finished. Install it." in err
    assert run(*search)[0] == 0
