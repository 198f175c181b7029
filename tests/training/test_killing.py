"""The command line in processes of its own, which are killed or get in each other's way."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import QUICK_FLAGS, runs_of
from mlflow import MlflowClient

import stforecast

KILLS = int(os.environ.get("STFORECAST_TEST_KILLS", 1))
STEPS = 100
JOB = ["train", "my data.csv", "--horizon", "3", *QUICK_FLAGS]
# The file that shows that a stage has begun, and the most seconds to wait from then.
STAGES = {"start-up": (".", 3), "store": ("config.yaml", 2), "training": ("checkpoints/last.ckpt", 0.1)}
STAGES |= {"saving": ("model", 0.3)}


def start(*arguments):
    command = [sys.executable, "-m", "stforecast", *map(str, arguments)]
    return psutil.Popen(command, env=os.environ | {"TMPDIR": str(Path.cwd())}, stderr=subprocess.PIPE, text=True)


def ends_soon(process):
    """One that is exiting closes its pipes a moment before it stops running."""
    for _ in range(100):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(("number", "devices"), [(signal.SIGKILL, 1), (signal.SIGTERM, 2), (signal.SIGKILL, 2)])
def test_a_run_that_is_killed_at_a_random_moment_ends_as_an_unbroken_one(run, tmp_path, monkeypatch, number, devices):
    if (number, devices, KILLS) == (signal.SIGKILL, 2, 1):
        pytest.skip("set STFORECAST_TEST_KILLS=20 for the long form")
    job = [*JOB, "--devices", devices, "--set", f"train.steps={STEPS}", "--set", "train.checkpoint_minutes=0.002"]
    assert run(*job, "--out", "unbroken")[0] == 0
    expected, random = stforecast.predict("unbroken", "my data.csv"), np.random.default_rng([number, devices])

    for attempt in range(KILLS):
        stage = ["training", "store", "training", "saving", "training", "start-up"][attempt % 6]
        out, (sign, seconds) = tmp_path / str(attempt), STAGES[stage]
        out.mkdir()
        if stage == "store":
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out}.db")
        command = [*job, "--out", out, "--resume"]
        process, others = start(*command), []
        while not (out / sign).exists() and process.poll() is None:
            time.sleep(0.005)
        time.sleep(random.uniform(0, seconds))
        if process.poll() is None:
            others = process.children(recursive=True)
            process.send_signal(number)
        notices = process.communicate(timeout=120)[1]  # which also waits for any orphan that holds the pipe
        assert all(map(ends_soon, others))
        assert "Traceback" not in notices

        for path in out.rglob("*"):
            if path.suffix in (".json", ".ckpt") and ".draft-" not in str(path):
                assert json.loads(path.read_text()) if path.suffix == ".json" else torch.load(path)
        if number == signal.SIGTERM and stage == "training":
            assert (process.returncode, [tracked.info.status for tracked in runs_of(out)]) == (143, ["KILLED"])
            command = shlex.split(notices.rpartition("To carry on: ")[2])[3:]
        status, _, notices = run(*command)
        assert status == 0 and (stage != "training" or "resumed at step" in notices), notices
        assert stforecast.predict(out, "my data.csv").equals(expected)
        assert [tracked.info.status for tracked in runs_of(out)] == ["FINISHED"]


@pytest.mark.skipif(os.cpu_count() < 2, reason="with one core MLflow stays in the training's process")
def test_a_signal_to_all_of_a_jobs_processes_still_reaches_mlflow(run, model, tmp_path, monkeypatch):
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    process = start(*JOB, "--set", "train.steps=100000", "--set", "train.checkpoint_minutes=0.002", "--out", "run")
    while process.poll() is None and not (Path("run/checkpoints").exists() and runs_of(tmp_path / "run")):
        time.sleep(0.1)
    (recorder,) = process.children()
    recorder.terminate()
    process.terminate()
    assert "Stopped at step" in process.communicate(timeout=120)[1] and not recorder.is_running()
    assert [tracked.info.status for tracked in runs_of(tmp_path / "run")] == ["KILLED"]


def test_trainings_that_start_together_on_a_new_store_are_all_recorded(run, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    seeds = range(8 if KILLS > 1 else 2)
    processes = [start(*JOB, "--set", "train.steps=2", "--seed", seed) for seed in seeds]
    notices = [process.communicate(timeout=900)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(seeds), notices
    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("stforecast").experiment_id])
    assert sorted(tracked.data.params["train.seed"] for tracked in runs) == list(map(str, seeds))
    assert {tracked.info.status for tracked in runs} == {"FINISHED"}
    assert len(list(tmp_path.glob("runs/*/model"))) == len(seeds)
