"""A run that is stopped, killed or cut off from its store loses nothing."""

import errno
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import QUICK, quick_train
from mlflow import MlflowClient

import stforecast
from stforecast import ForecastError, InputError
from stforecast.models.head import DirectHead

KILLS = int(os.environ.get("STFORECAST_TEST_KILLS", 1))


def stop_at(monkeypatch, step, number=signal.SIGTERM):
    """Send the signal during the given training step."""
    forward, steps = DirectHead.forward, []

    def counting(head, *given):
        steps.extend([1] * head.training)
        if head.training and len(steps) == step:
            os.kill(os.getpid(), number)
        return forward(head, *given)

    monkeypatch.setattr(DirectHead, "forward", counting)


def runs_of(folder, client=None):
    client = client or MlflowClient()
    experiment = client.get_experiment_by_name("stforecast").experiment_id
    return client.search_runs([experiment], f"tags.run_folder = '{folder}'")


@pytest.fixture
def stopped(readings, tmp_path, monkeypatch):
    stop_at(monkeypatch, 7)
    with pytest.raises(SystemExit):
        quick_train(readings, out=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("step", "number", "raised"),
    [(7, 2, KeyboardInterrupt), (14, 15, SystemExit), (28, 15, SystemExit), (39, 15, SystemExit)],
)
def test_a_stopped_run_ends_as_an_unbroken_one(model, readings, tmp_path, monkeypatch, caplog, step, number, raised):
    caplog.set_level("INFO", "stforecast")
    stop_at(monkeypatch, step, number)
    with pytest.raises(raised) as caught:
        quick_train(readings, target=["temp", "rain"], out=tmp_path, resume=True)
    assert getattr(caught.value, "code", 143) == 143
    assert [run.info.status for run in runs_of(tmp_path)] == ["KILLED"]

    resumed = quick_train(readings, target=["temp", "rain"], out=tmp_path, resume=True)
    assert f"resumed at step {step}." in caplog.text
    assert resumed.predict(readings).equals(model.predict(readings))
    assert resumed.metrics["history"] == [pytest.approx(scores) for scores in model.metrics["history"]]
    (run,) = runs_of(tmp_path)
    curve = MlflowClient().get_metric_history(run.info.run_id, "val/loss")
    assert run.info.status == "FINISHED"
    assert sorted(point.step for point in curve) == [scores["step"] for scores in model.metrics["history"]]


def test_resuming_a_finished_run_returns_it(model, readings):
    written = (model.run_folder / "metrics.json").stat().st_mtime_ns
    again = quick_train(readings, target=["temp", "rain"], out=model.run_folder, resume=True)
    assert again.metrics["test"] == model.metrics["test"]
    assert (model.run_folder / "metrics.json").stat().st_mtime_ns == written


def test_changed_data_or_settings_are_refused_by_name(stopped, readings):
    with pytest.raises(InputError, match=r"model\.hidden was 8 and is now 9"):
        quick_train(readings, {"model.hidden": 9}, out=stopped, resume=True)
    with pytest.raises(InputError, match="data has changed, in the readings"):
        quick_train(readings.assign(temp=readings.temp + 1), out=stopped, resume=True)
    with pytest.raises(InputError, match="Add --resume"):
        quick_train(readings, out=stopped)


def test_resume_takes_over_no_folder_of_the_users_own(readings, tmp_path):
    (tmp_path / "config.yaml").write_text("model: {hidden: 8}")
    with pytest.raises(InputError, match="never overwritten"):
        quick_train(readings, out=tmp_path, resume=True)


def test_checkpoints_are_written_by_time_too(readings, tmp_path, monkeypatch):
    forward, seen = DirectHead.forward, set()

    def noting(*given):
        seen.update(torch.load(path)["step"] for path in tmp_path.glob("checkpoints/last.ckpt"))
        return forward(*given)

    monkeypatch.setattr(DirectHead, "forward", noting)
    quick_train(readings, {"train.steps": 5, "train.checkpoint_minutes": 1e-9}, out=tmp_path)
    assert seen == {1, 2, 3, 4, 5}


def test_a_full_disk_does_not_cost_the_model(model, readings, tmp_path, monkeypatch):
    write_bytes = Path.write_bytes

    def full(path, content):
        if path.is_relative_to(tmp_path / "run"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", full)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(ForecastError, match=r"No space left.*saved in"):
        quick_train(readings, target=["temp", "rain"], out=tmp_path / "run")
    (refuge,) = tmp_path.glob("stforecast-model-*")
    assert stforecast.predict(refuge, readings).equals(model.predict(readings))
    assert not [*(tmp_path / "run").rglob("*.ckpt"), *(tmp_path / "run").glob("model")]


def test_an_unreachable_server_does_not_cost_the_model_and_gets_the_run_later(readings, tmp_path, monkeypatch):
    with socket.socket() as reserved, monkeypatch.context() as patch:
        reserved.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        trained = quick_train(readings, out=tmp_path)
    assert stforecast.predict(tmp_path, readings).equals(trained.predict(readings))
    quick_train(readings, out=tmp_path, resume=True)
    (run,) = runs_of(tmp_path)
    assert (run.info.status, run.data.metrics["test/mae"]) == ("FINISHED", trained.metrics["test"]["mae"])


def test_running_out_of_gpu_memory_gives_advice(readings, tmp_path, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(DirectHead, "forward", exhausted)
    with pytest.raises(ForecastError, match=r"Lower train\.batch_size"):
        quick_train(readings, out=tmp_path)
    (run,) = runs_of(tmp_path)
    assert run.info.status == "FAILED" and "out of memory" in run.data.tags["failure"]


class Job:
    """The command line in processes of its own, with a store of its own."""

    def __init__(self, folder, readings, devices=1, steps=150):
        folder.mkdir()
        readings.to_parquet(folder / "data.parquet")
        settings = QUICK | {"train.steps": steps, "train.checkpoint_minutes": 0.002}
        self.arguments = ["train", "data.parquet", "--horizon", "3", "--devices", str(devices)]
        self.arguments += [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
        self.folder, self.store = folder, f"sqlite:///{folder / 'mlflow.db'}"

    def start(self, *arguments):
        environment = os.environ | {"MLFLOW_TRACKING_URI": self.store, "TMPDIR": str(self.folder)}
        command = [sys.executable, "-m", "stforecast", *(arguments or [*self.arguments, "--out", "run", "--resume"])]
        return psutil.Popen(command, cwd=self.folder, env=environment, stderr=subprocess.PIPE, text=True)

    def finish(self, *arguments):
        process = self.start(*arguments)
        notices = process.communicate(timeout=600)[1]
        assert process.returncode == 0, notices
        return stforecast.predict(self.folder / "run", self.folder / "data.parquet")

    def wait_for(self, process, name):
        while not (self.folder / "run" / name).exists() and process.poll() is None:
            time.sleep(0.005)


@pytest.mark.parametrize(("number", "devices"), [(signal.SIGKILL, 1), (signal.SIGTERM, 2), (signal.SIGKILL, 2)])
def test_a_run_that_is_killed_at_a_random_moment_ends_as_an_unbroken_one(readings, tmp_path, number, devices):
    if (number, devices, KILLS) == (signal.SIGKILL, 2, 1):
        pytest.skip("set STFORECAST_TEST_KILLS=20 for the long form")
    unbroken = Job(tmp_path / "unbroken", readings, devices)
    process = unbroken.start()
    moments, milestones = [time.monotonic()], ("config.yaml", "checkpoints/last.ckpt", "model", ".done")
    for name in milestones:
        unbroken.wait_for(process, name)
        moments.append(time.monotonic())
    process.communicate(timeout=600)
    expected = stforecast.predict(unbroken.folder / "run", readings)

    random = np.random.default_rng([number, devices])
    for attempt in range(KILLS):
        job = Job(tmp_path / str(attempt), readings, devices)
        process, stage = job.start(), [2, 1, 2, 3, 2, 0][attempt % 6]  # start-up, opening the store, training, saving
        if stage:
            job.wait_for(process, milestones[stage - 1])
        time.sleep(random.uniform(0.05, 0.7) * (moments[stage + 1] - moments[stage]))
        others = []
        if process.poll() is None:
            others = process.children(recursive=True)
            process.send_signal(number)
        notices = process.communicate(timeout=120)[1]  # which also waits for any orphan that holds the pipe
        assert [other for other in others if other.is_running() and other.status() != "zombie"] == []
        assert "Traceback" not in notices

        for path in (job.folder / "run").rglob("*"):
            if path.suffix in (".json", ".ckpt") and ".draft-" not in str(path):
                assert json.loads(path.read_text()) if path.suffix == ".json" else torch.load(path)
        command = []
        if number == signal.SIGTERM and "To carry on: " in notices:
            assert process.returncode == 143
            command = shlex.split(notices.rpartition("To carry on: ")[2])[3:]
        if number == signal.SIGTERM and stage == 2 and not (job.folder / "run" / "model").exists():
            assert [run.info.status for run in runs_of(job.folder / "run", MlflowClient(job.store))] == ["KILLED"]
        assert job.finish(*command).equals(expected)
        assert [run.info.status for run in runs_of(job.folder / "run", MlflowClient(job.store))] == ["FINISHED"]


def test_trainings_that_start_together_on_a_new_store_are_all_recorded(readings, tmp_path):
    job = Job(tmp_path / "work", readings, steps=20)
    processes = [job.start(*job.arguments, "--seed", str(seed)) for seed in range(8 if KILLS > 1 else 3)]
    notices = [process.communicate(timeout=900)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), notices
    client = MlflowClient(job.store)
    runs = client.search_runs([client.get_experiment_by_name("stforecast").experiment_id])
    assert sorted(run.data.params["train.seed"] for run in runs) == list(map(str, range(len(processes))))
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert len(list(job.folder.glob("runs/*/model"))) == len(processes)
