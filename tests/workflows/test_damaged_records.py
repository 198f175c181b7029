"""What `report`, `ui`, `compare` and `tune` read back, after it was cut short, emptied, garbled or swapped."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import QUICK_FLAGS, quick_train
from mlflow import MlflowClient

from stforecast.tracking.store import tracking_uri
from stforecast.workflows.report import read_run

BRIEF = {"train.steps": 2}
DAMAGES = {
    "cut short": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "garbled": lambda content: bytes(byte ^ 85 for byte in content),
    "of another kind": lambda content: b"{}",
}


def damaged(path, swapped):
    """Damage the file in each way in turn, and then restore it."""
    content = path.read_bytes()
    for wrong in (*(damage(content) for damage in DAMAGES.values()), swapped):
        path.write_bytes(wrong)
        yield wrong
    path.write_bytes(content)


def strangers_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE readings (speed)")
        return database.serialize()


@pytest.fixture(scope="module")
def other(readings):
    return quick_train(readings, BRIEF, target=["temp", "rain"], model="gcn")


@pytest.mark.parametrize("name", ["metrics.json", "config.yaml", "evidence.npz", "model/forecaster.json"])
def test_no_report_is_drawn_from_files_that_do_not_belong_together(run, model, other, name):
    folder = shutil.copytree(model.run_folder, Path("copy"))
    for _ in damaged(folder / name, (other.run_folder / name).read_bytes()):
        status, out, err = run("report", folder)
        assert (status, out) == (2, "") and name in err
    if name != "evidence.npz":  # as git may leave it on Windows
        (folder / name).write_bytes((folder / name).read_bytes().replace(b"\n", b"\r\n"))
        assert read_run(folder).metrics["steps"] == model.metrics["steps"]


def test_a_comparison_ranks_only_members_that_had_the_same_terms(run, model, other):
    shutil.copytree(model.run_folder, "study/gcrn2-gru-seed0")
    for name in ("gcn-seed0", "gcn-seed1"):
        shutil.copytree(other.run_folder, f"study/{name}")
    for members, message in [
        ({"gcrn2-gru-seed0": None, "gcn-seed0": None}, "had other data or settings"),
        ({"gcn-seed0": None, "gcn-seed1": None}, "gcn-seed1 holds another member"),
        ({"gcn-seed2": None}, "missing"),
        *((wrong, "members.json: the file is damaged") for wrong in ({}, [], {"gcn-seed0": 1}, None)),
    ]:
        Path("study/members.json").write_text(json.dumps(members))
        status, _, err = run("report", "study")
        assert status == 2 and message in err


def test_a_damaged_store_is_named_and_left_as_it_is(run, model, store, monkeypatch):
    database = Path(shutil.copy(store / "mlflow.db", "mlflow.db"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.delattr("os.execve")
    for wrong in damaged(database, strangers_database()):
        for command in (["ui"], ["predict", f"runs:/{model.metrics['mlflow_run_id']}/model", "my data.csv"]):
            status, _, err = run(*command)
            assert status == 2 and ("mlflow.db: the file is damaged, or is another" if wrong else "mlflow.db") in err
        assert database.read_bytes() == wrong


def test_only_work_that_can_be_resumed_says_so_when_the_store_is_damaged(run, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    Path("mlflow.db").write_bytes(strangers_database())
    status, _, err = run("train", "my data.csv", *QUICK_FLAGS, "--set", "train.steps=2")
    assert status == 0 and "is another database" in err and "add --resume" in err
    status, _, err = run(
        "reproduce", "scarselli-subgraph", *(f"--set={key}=1" for key in ("steps", "graphs", "repeats"))
    )
    assert status == 0 and "not all in MLflow" in err and "--resume" not in err


def test_the_store_lies_in_a_working_folder_whose_name_means_something_in_an_address(readings, tmp_path, monkeypatch):
    (folder := tmp_path / "50%25 sure? #1").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run_id = quick_train(readings, BRIEF).metrics["mlflow_run_id"]
    assert MlflowClient(tracking_uri()).get_run(run_id).info.status == "FINISHED"
    assert run_id.encode() in (folder / "mlflow.db").read_bytes()
    assert list(folder.glob(f"mlruns/{run_id}/artifacts/metrics.json"))


def test_a_search_goes_on_only_from_its_own_records(run):
    search = ["tune", "my data.csv", *QUICK_FLAGS, "--set", "train.steps=2", "--trials", 1, "--out"]
    assert run(*search, "other", "--seed", 1)[0] == 0
    expected = run(*search, "own")[:2]
    for name in ("study.db", "tune.json"):
        for _ in damaged(Path("own", name), Path("other", name).read_bytes()):
            status, _, err = run(*search, "own")
            assert status == 2 and (name in err or "train.seed was 1" in err)
    Path("own/study.db").unlink()  # as the message advises
    assert run(*search, "own")[:2] == expected
