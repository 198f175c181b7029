"""The logged model, the registry, and a tracking server."""

import io
import json
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT
from unittest.mock import Mock
from urllib.request import urlopen

import mlflow
import pandas as pd
import psutil
import pytest
from browser import open_chromium
from helpers import QUICK, quick_train
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

import stforecast
from stforecast.tracking.runs import tracked_run

BRIEF = {"train.steps": 2}
# The checkout is out of reach, and so is all that the model's requirements leave out.
ALONE = """
import os, sys
sys.path = [path for path in sys.path if not os.path.isdir(os.path.join(path, "stforecast"))]
sys.modules |= dict.fromkeys(["pytorch_lightning", "torch_geometric", "xarray", "netCDF4", "zarr", "optuna", "typer"])
sys.modules |= dict.fromkeys(["clevercsv", "h5py", "pooch", "python_calamine"])
import mlflow.pyfunc, pandas
forecast = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))
assert "stforecast.zip" in sys.modules["stforecast"].__file__
forecast.to_csv(sys.stdout, index=False)
sys.stdout.flush()
os._exit(0)
"""


@pytest.fixture
def uri(model, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # which MLflow adds the model's code to
    return f"runs:/{model.metrics['mlflow_run_id']}/model"


def test_the_logged_model_forecasts_without_the_checkout_and_without_pickle(model, uri, run, tmp_path):
    folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=tmp_path / "copy"))
    printed = subprocess.check_output([sys.executable, "-I", "-c", ALONE, folder, "my data.csv"], text=True)
    expected = run("predict", model.run_folder, "my data.csv")[1]
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(text)) for text in (printed, expected)), rtol=1e-6)
    assert not list(folder.rglob("*.pkl"))
    pins = dict(line.split("==") for line in (folder / "requirements.txt").read_text().split())
    assert {"torch", "pandas", "mlflow"} <= pins.keys() and "stforecast" not in pins and "+" not in pins["torch"]


def test_the_logged_model_keeps_to_its_signature(model, uri, readings):
    loaded = mlflow.pyfunc.load_model(uri)
    signature = loaded.metadata.signature
    assert signature.inputs.input_names() == ["time", "node", "temp", "rain", "pressure"]
    whole = readings.assign(pressure=readings.pressure.round().astype(int))  # as counts come
    whole.loc[whole.index % 7 == 0, "temp"] = float("nan")
    forecast = loaded.predict(whole, params={"at": "2024-03-04T08:00"})
    assert list(forecast) == signature.outputs.input_names()
    expected = model.predict(whole, at="2024-03-04T08:00").temp.to_numpy().ravel()
    assert forecast.forecast[forecast.variable == "temp"].to_numpy() == pytest.approx(expected)
    with pytest.raises(MlflowException, match="needs 12 steps") as caught:
        loaded.predict(readings.tail(9))
    assert caught.value.get_http_status_code() == 400


def test_a_registered_model_works_by_version_and_by_alias(model, uri, run):
    version = mlflow.register_model(uri, "weather").version
    MlflowClient().set_registered_model_alias("weather", "live", version)
    expected = run("predict", model.run_folder, "my data.csv")[:2]
    for name in (uri, f"models:/weather/{version}", "models:/weather@live"):
        assert run("predict", name, "my data.csv")[:2] == expected
    status, _, err = run("predict", "models:/weather/99", "my data.csv")
    assert status == 2 and "cannot be fetched" in err


def test_a_run_names_its_data_set(model):
    (used,) = MlflowClient().get_run(model.metrics["mlflow_run_id"]).inputs.dataset_inputs
    assert used.dataset.digest == model.metrics["fingerprint"]
    assert json.loads(used.dataset.profile)["num_elements"] == 1000 * 3 * 3


def test_runs_of_one_name_are_told_apart_and_so_are_their_models(readings, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "namesakes")
    client, changes = MlflowClient(), [{}, {"model.hidden": 4}, {}]
    runs = [client.get_run(quick_train(readings, BRIEF | own).metrics["mlflow_run_id"]) for own in changes]
    names = [run.info.run_name for run in runs]
    assert [name.partition(" · ")[0] for name in names] == [
        f"gcrn2-gru seed 0{more}" for more in ("", " #2 hidden=4", " #3")
    ]
    assert [client.get_logged_model(run.outputs.model_outputs[0].model_id).tags["run"] for run in runs] == names


def test_ui_serves_on_loopback_without_telemetry_and_tells_of_a_failure(run, model, store, monkeypatch):
    started = []

    def fail(command, env, **streams):
        started.append((" ".join(command), env))
        return start([sys.executable, "-c", "raise SystemExit('no room')"], **streams)

    start = subprocess.Popen
    monkeypatch.setattr("stforecast.tracking.ui._announce", lambda *_: None)
    monkeypatch.setattr("socket.create_server", lambda address: io.StringIO())
    monkeypatch.setattr("subprocess.Popen", fail)
    status, _, err = run("ui")
    assert status == 1 and "no room" in err
    ((command, environment),) = started
    assert f"--backend-store-uri sqlite:///{store / 'mlflow.db'} --host 127.0.0.1" in command
    assert environment["MLFLOW_DISABLE_TELEMETRY"] == "true"


@pytest.fixture(scope="module")
def invitation(tmp_path_factory, model):
    """The two lines that `stforecast ui` prints. It prints no more, and leaves no process behind."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "stforecast", "ui", "--port", str(port)]
    process = psutil.Popen(command, cwd=tmp_path_factory.mktemp("ui"), stdout=PIPE, stderr=STDOUT, text=True)
    try:
        lines = [process.stdout.readline(), process.stdout.readline()]
        urlopen(f"http://127.0.0.1:{port}/health").close()  # it answers at once
        yield lines
    finally:
        family = process.children(recursive=True)
        process.terminate()
        assert process.communicate()[0] == "" and not any(member.is_running() for member in family)


@pytest.fixture
def server(invitation, monkeypatch):
    """What `stforecast ui` starts is a tracking server too."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", invitation[0].split()[-1].partition("/#")[0])
    return invitation[0]


def test_the_ui_opens_on_the_scores_and_keeps_them_as_the_printed_line_says(invitation):
    if not (browser := open_chromium()):
        pytest.skip("Chromium and its driver are not installed.")
    with browser:
        browser.implicitly_wait(120)
        browser.set_window_size(2000, 900)
        browser.get(invitation[0].split()[-1])
        button, switch = invitation[1].split("'")[1::2]
        browser.find_element("xpath", f"//button[contains(., '{button}')]").click()
        browser.refresh()
        browser.find_element("partial link text", "seed 0").click()
        browser.find_element("xpath", "//*[text() = 'Artifacts']")
        browser.back()
        assert browser.find_element("xpath", "//*[@role = 'columnheader'][contains(., 'test/mae')]").is_displayed()

        experiment = invitation[0].split()[-1].partition("/runs")[0]  # as the list of experiments links to it
        browser.get(experiment)
        browser.find_element("xpath", "//*[text() = 'Training runs']")
        browser.find_element("xpath", f"//*[text() = '{switch}']").click()
        browser.find_element("partial link text", "seed 0")
        browser.get("about:blank")
        browser.get(experiment)
        assert browser.find_element("partial link text", "seed 0").is_displayed()


def test_a_tracking_server_takes_a_run_and_gives_its_model_back(server, readings, monkeypatch, capfd):
    client = MlflowClient()
    assert f"/#/experiments/{client.get_experiment_by_name('stforecast').experiment_id}/runs?" in server
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "remote")
    capfd.readouterr()
    trained = quick_train(readings)
    assert capfd.readouterr().out == ""
    tracked = client.get_run(trained.metrics["mlflow_run_id"])
    assert (tracked.info.status, tracked.data.metrics["test/mae"]) == ("FINISHED", trained.metrics["test"]["mae"])
    assert tracked.info.artifact_uri.startswith("mlflow-artifacts:")  # sent over HTTP, not written in place
    mlflow.register_model(f"runs:/{tracked.info.run_id}/model", "remote")
    for name in (f"runs:/{tracked.info.run_id}/model", "models:/remote/1"):
        assert stforecast.predict(name, readings).equals(trained.predict(readings))


def test_an_upload_that_fails_costs_no_score_and_resuming_sends_it(readings, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        for method in ("log_artifact", "log_model_artifacts"):
            patch.setattr(MlflowClient, method, Mock(side_effect=PermissionError("access to the bucket is denied")))
        metrics = quick_train(readings, BRIEF, out=tmp_path / "run").metrics
    tracked = MlflowClient().get_run(run_id := metrics["mlflow_run_id"])
    assert (tracked.info.status, tracked.data.metrics["test/mae"]) == ("FINISHED", metrics["test"]["mae"])
    assert caplog.text.count("bucket is denied") == 1 and "add --resume" in caplog.text
    quick_train(readings, BRIEF, out=tmp_path / "run", resume=True)
    assert stforecast.predict(f"runs:/{run_id}/model", readings).equals(stforecast.predict(tmp_path / "run", readings))


def test_an_experiment_may_be_named_by_its_id(readings, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment := MlflowClient().create_experiment("by id"))
    run_id = quick_train(readings, BRIEF).metrics["mlflow_run_id"]
    assert MlflowClient().get_run(run_id).info.experiment_id == experiment
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "999")
    assert quick_train(readings, BRIEF).metrics["mlflow_run_id"] is None and "999" in caplog.text


@pytest.mark.parametrize(("given", "expected"), [("", "databricks-uc"), ("sqlite:///own.db", "sqlite:///own.db")])
def test_the_registry_is_mlflows_own_choice(given, expected, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", given)
    monkeypatch.setattr("stforecast.tracking.models.download_artifacts", download := Mock(side_effect=OSError))
    with pytest.raises(stforecast.InputError):
        stforecast.load("models:/main.traffic.speed@live")
    assert download.call_args.kwargs["registry_uri"] == expected


def test_a_new_process_leaves_mlflow_to_another_and_all_is_recorded(run, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    program = (
        "import sys, torch, stforecast; torch.set_num_threads(2);"
        f"print(stforecast.train('my data.csv', out='run', settings={QUICK | BRIEF}).metrics['mlflow_run_id']);"
        "sys.exit('mlflow' in sys.modules)"
    )
    run_id = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    tracked = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}").get_run(run_id)
    expected = json.loads(Path("run/metrics.json").read_text())["test"]["mae"]
    assert (tracked.info.status, tracked.data.metrics["test/mae"]) == ("FINISHED", expected)
    assert run("predict", f"runs:/{run_id}/model", "my data.csv")[:2] == run("predict", "run", "my data.csv")[:2]


def test_the_notices_and_the_loss_of_that_process_reach_the_user(tmp_path, monkeypatch, caplog):
    (tmp_path / "other.db").write_text("not a database")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'other.db'}")
    others = psutil.Process().children()  # which earlier tests have left, such as multiprocessing's tracker
    with tracked_run("key", True, "name", {}, in_background=True) as tracked:
        for step in range(2000):  # whose replies would fill a pipe
            tracked.log_metrics({"loss": 1}, step)
        assert tracked.id is None and "other.db: the file is damaged" in caplog.text
        (recorder,) = {*psutil.Process().children()} - {*others}
        recorder.kill()
        tracked.describe("lost")
    assert "without MLflow. Its process was killed" in caplog.text and not tracked.is_complete


@pytest.mark.parametrize("address", ["https://ann:SE/CRET@host/api", "postgresql://host/runs?password=SECRET"])
def test_a_failure_of_the_store_is_told_without_its_secret(address):
    from stforecast.tracking.client import reason_of

    reason = reason_of(OSError(f"cannot reach {address} now"))
    assert ("host" in reason, "CRET" in reason) == (True, False)
