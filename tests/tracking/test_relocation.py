"""A project folder that is moved or copied, with its MLflow store."""

import shutil
from collections import OrderedDict
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.artifacts import load_text

import stforecast
from stforecast.tracking.runs import tracked_run
from stforecast.tracking.store import select, sqlite_uri


def enter(patch, folder):
    patch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(folder / "mlflow.db"))
    patch.chdir(folder)
    patch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", OrderedDict())  # as in a new process


def note(text, key=None):
    with tracked_run(key, key is None, "note", {}) as run:
        run.log_files({f"{text}.txt": text.encode()}, "notes")
    return run.id


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def artifacts_of(run_id):
    return MlflowClient().get_run(run_id).info.artifact_uri


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    """A folder with a registered model, and its run's id."""
    folder = tmp_path_factory.mktemp("project") / "first place"
    shutil.copytree(model.run_folder, folder / "runs" / "one")
    with pytest.MonkeyPatch.context() as patch:
        enter(patch, folder)
        with tracked_run("trained", True, "trained", {"run_folder": str(folder / "runs" / "one")}) as run:
            run.log_model(model.run_folder / "model", model.schema)
            run.log_path(model.run_folder / "config.yaml")
        with tracked_run("stopped", True, "stopped", {}) as stopped:
            pass
        client = MlflowClient()
        client.set_terminated(stopped.id, "KILLED")
        client.create_registered_model("weather")
        client.create_model_version("weather", f"models:/{client.get_run(run.id).outputs.model_outputs[0].model_id}")
        client.set_registered_model_alias("weather", "live", "1")
    return folder, run.id


@pytest.fixture
def copy(original, tmp_path, monkeypatch):
    enter(monkeypatch, shutil.copytree(original[0], tmp_path / "100% é?"))
    return Path.cwd()


@pytest.fixture
def gone(original):
    away = original[0].rename(original[0].with_name("away"))
    yield
    assert not original[0].exists()  # nothing was written to the former place
    away.rename(original[0])


def test_a_moved_folder_keeps_its_models_and_artifacts(original, copy, gone, model, readings):
    run_id = original[1]
    for name in ("models:/weather@live", f"runs:/{run_id}/model"):
        assert stforecast.predict(name, readings).equals(model.predict(readings))
    assert load_text(f"{artifacts_of(run_id)}/config.yaml") == (model.run_folder / "config.yaml").read_text()
    assert MlflowClient().get_run(run_id).data.tags["run_folder"] == str(copy / "runs" / "one")
    for later in (note("new"), note("resumed", "stopped")):
        assert list(copy.glob(f"mlruns/{later}/artifacts/notes/*.txt"))


def test_a_copy_stands_alone_and_leaves_the_original_as_it_is(original, copy):
    before = files(original[0])
    note("new"), note("more", "trained")
    assert files(original[0]) == before
    locations = select(copy / "mlflow.db", "SELECT storage_location FROM model_versions")
    assert all(text.startswith(copy.as_uri()) for (text,) in [*locations, (artifacts_of(original[1]),)])


def test_what_was_not_copied_is_still_read_from_the_original(original, copy, caplog):
    (copy / "mlruns" / original[1] / "artifacts" / "config.yaml").unlink()
    note("new")
    assert load_text(f"{artifacts_of(original[1])}/config.yaml") and "did not come along" in caplog.text


def test_a_store_without_its_artifacts_keeps_their_address_until_they_follow(original, copy, gone):
    (copy / "mlruns").rename(copy / "late")  # as on a disk that is not mounted
    note("new")
    assert artifacts_of(original[1]).startswith(original[0].as_uri())
    shutil.copytree(copy / "late", copy / "mlruns", dirs_exist_ok=True)
    note("newer")
    assert artifacts_of(original[1]).startswith(copy.as_uri())


def test_artifacts_that_the_user_keeps_elsewhere_stay_there(copy, tmp_path, monkeypatch):
    MlflowClient().create_experiment("own", (tmp_path / "disk" / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "own")
    for run_id in (note("first"), note("second")):
        assert (tmp_path / "disk" / "mlruns" / run_id).is_dir()
