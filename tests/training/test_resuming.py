"""A run that is stopped or cut off from its store loses nothing."""

import errno
import os
import signal
import socket
from pathlib import Path

import pytest
import torch
from helpers import quick_train, runs_of
from mlflow import MlflowClient

import stforecast
from stforecast import ForecastError, InputError
from stforecast.models.head import DirectHead


def stop_at(monkeypatch, step, number=signal.SIGTERM):
    """Send the signal during the given training step."""
    forward, steps = DirectHead.forward, []

    def counting(head, *given):
        steps.extend([1] * head.training)
        if head.training and len(steps) == step:
            os.kill(os.getpid(), number)
        return forward(head, *given)

    monkeypatch.setattr(DirectHead, "forward", counting)


@pytest.fixture
def stopped(readings, tmp_path, monkeypatch):
    stop_at(monkeypatch, 7)
    with pytest.raises(SystemExit):
        quick_train(readings, out=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("step", "number", "raised"),
    [(7, 2, KeyboardInterrupt), (14, 15, SystemExit), (28, 15, SystemExit), (33, 15, SystemExit)],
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
