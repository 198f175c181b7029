import json
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, QUICK_FLAGS
from mlflow import MlflowClient

import stforecast
from stforecast.config.settings import Settings, TrainSettings
from stforecast.reports.leaderboard import rank
from stforecast.training.distributed import slots
from stforecast.workflows.job import Job
from stforecast.workflows.worker_pool import run_jobs

JOB = ["my data.csv", "--target", "temp", "--horizon", "3", *QUICK_FLAGS]


@pytest.fixture(scope="module")
def comparison(readings, tmp_path_factory):
    """The first member of each seed fails, since it is for grids."""
    folder = tmp_path_factory.mktemp("comparison")
    readings.to_csv(folder / "data.csv", index=False)
    models = "conv-lstm,gcn,gcn:no-graph"
    job = {"target": "temp", "horizon": 3, "settings": QUICK, "out": folder / "out"}
    return stforecast.compare(folder / "data.csv", models=models, seeds=2, jobs=1, **job)


def metrics_of(comparison, name):
    return [json.loads((comparison.folder / f"{name}-seed{seed}/metrics.json").read_text()) for seed in (0, 1)]


def test_the_leaderboard_is_the_arithmetic_of_its_members(comparison):
    table = pd.read_csv(comparison.folder / "leaderboard.csv", index_col="model")
    assert table.mae.is_monotonic_increasing
    for name, row in table.iterrows():
        members = metrics_of(comparison, name.replace(":", "-"))
        first, second = (member["test"]["mae"] for member in members)
        mean = (first + second) / 2
        assert first != second
        assert (row.mae, row.mae_sd) == pytest.approx((mean, abs(first - second) / 2**0.5))
        assert row.skill == pytest.approx(1 - mean / members[0]["baselines"]["persistence"]["mae"])
        assert row.gap == pytest.approx(mean - table.mae.min(), abs=1e-7)
    second = table.iloc[1]
    assert second.standing == ("behind" if second.gap_low > 0 else "within noise")


@pytest.mark.parametrize("gain", [-0.01, 0.01])
def test_a_leader_that_loses_to_a_baseline_is_told_so(comparison, monkeypatch, gain):
    monkeypatch.setitem(
        comparison.board.leader.scores["seasonal"], "mae", comparison.leaderboard.mae.min() / (1 - gain)
    )
    monkeypatch.setitem(comparison.board.leader.scores["persistence"], "mae", 99)
    board = rank(comparison.board.runs)
    assert ("No model beats the seasonal" in " ".join(board.findings())) == (gain < 0)
    assert f"1.0% {'OVER' if gain < 0 else 'under'} that of the strongest baseline, seasonal" in board.verdict()


def test_members_are_scored_on_the_same_readings(comparison):
    members = metrics_of(comparison, "gcn") + metrics_of(comparison, "gcn-no-graph")
    assert len({json.dumps([member["baselines"], member["fingerprint"]]) for member in members}) == 1


def test_a_failed_member_does_not_cost_the_rest(comparison):
    assert list(comparison.failures) == ["conv-lstm-seed0", "conv-lstm-seed1"]
    assert "grid" in str(comparison.failures["conv-lstm-seed0"])
    assert comparison.leaderboard.seeds.to_dict() == {"gcn": 2, "gcn:no-graph": 2}
    assert "conv-lstm-seed1 failed" in (comparison.folder / "report.html").read_text()


def test_members_are_child_runs_with_telling_names(comparison):
    client = MlflowClient()
    member = client.get_run(metrics_of(comparison, "gcn")[0]["mlflow_run_id"])
    parent = client.get_run(member.data.tags["mlflow.parentRunId"])
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    assert (parent.info.run_name, parent.info.status) == ("compare · temp +15min data", "FINISHED")
    assert sorted(child.info.run_name for child in children) == [
        f"{name} seed {seed} · temp +15min data" for name in ("gcn", "gcn:no-graph") for seed in (0, 1)
    ]
    assert parent.data.metrics["mae/gcn"] == comparison.leaderboard.mae["gcn"]
    leader = comparison.leaderboard.index[0]
    assert parent.data.metrics["test/mae"] == comparison.leaderboard.mae[leader]
    outcomes = {child.info.run_name.partition(" ·")[0]: child.data.tags.get("outcome") for child in children}
    assert {name for name, own in outcomes.items() if own == "best"} == {f"{leader} seed 0", f"{leader} seed 1"}
    assert len({child.data.tags["mlflow.runColor"] for child in children}) == 4
    assert len({frozenset(child.data.metrics) for child in children}) == 1
    assert {"leaderboard.csv", "report.html"} <= {file.path for file in client.list_artifacts(parent.info.run_id)}


def test_a_rerun_trains_nothing_twice_and_prints_the_leaderboard(comparison, run, monkeypatch):
    monkeypatch.delattr("stforecast.workflows.compare.run_jobs")
    members = (comparison.folder / "members.json").read_bytes()
    models = ["--model", "gcn", "--models", "gcn,no-graph", "--seeds", 2]
    status, out, err = run("compare", *JOB, *models, "--out", comparison.folder)
    (comparison.folder / "members.json").write_bytes(members)
    table = comparison.leaderboard
    rows = [line.split() for line in out.strip().splitlines()[2:4]]
    assert (status, [row[0] for row in rows]) == (0, list(table.index))
    assert [float(row[1]) for row in rows] == pytest.approx(list(table.mae), rel=1e-3)
    assert f"the error of gcn by {abs(1 - table.mae['gcn'] / table.mae['gcn:no-graph']):.1%}" in out
    assert "4 of the 4 members are finished already" in err


def test_a_member_whose_input_is_at_fault_makes_the_command_exit_2(comparison, run, monkeypatch, tmp_path):
    failure = comparison.failures["conv-lstm-seed0"]
    monkeypatch.setattr("stforecast.workflows.compare.run_jobs", lambda jobs, *_: ((job, failure) for job in jobs))
    monkeypatch.setattr("stforecast.workflows.compare._record", lambda *_: None)
    out = shutil.copytree(comparison.folder, tmp_path / "copy")
    status, printed, err = run("compare", *JOB, "--models", "gcn,conv-lstm", "--seeds", 1, "--out", out)
    assert status == 2 and "gcn has the lowest error" in printed and "'conv-lstm-seed0' failed" in err


def test_a_folder_takes_no_member_on_other_terms(comparison, run):
    status, _, err = run("compare", *JOB, "--models", "gcn", "--set", "train.steps=41", "--out", comparison.folder)
    assert status == 2 and "train.steps was 40 and is now 41" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--models", "gcn,gnc"], "Did you mean 'gcn'"),
        (["--models", ","], "needs a model"),
        (["--models", "gcn:big"], "gcn:no-graph"),
        (["--models", "gcn", "--out", "."], "not from an earlier 'compare'"),
    ],
)
def test_a_bad_comparison_is_refused_before_any_training(run, tmp_path, arguments, message):
    status, out, err = run("compare", *JOB, *arguments)
    assert (status, out, (tmp_path / "runs").exists()) == (2, "", False)
    assert message in err.splitlines()[-1]


class Fatal:
    """Kills the process that receives it."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_a_process_that_dies_costs_one_member_and_is_replaced(tmp_path):
    jobs = {name: Job(Settings(), tmp_path / name, {"data.files": Fatal()}) for name in "abc"}
    causes = {name: str(cause) for name, cause in run_jobs(jobs, tmp_path, [{}, {}])}
    assert sorted(causes) == ["a", "b", "c"]
    assert all("was killed" in cause for cause in causes.values())


@pytest.mark.parametrize(
    ("used", "devices", "jobs", "expected"),
    [
        ([0, 70_000, 0, 0], 1, None, ["4", "6", "7"]),
        ([0, 70_000, 0, 0], 2, None, ["4,6"]),
        ([0, 70_000, 70_000, 0], 1, 3, ["4", "7", "4"]),
        ([70_000, 20_000, 70_000, 70_000], 1, None, ["5"]),
    ],
)
def test_members_spread_over_the_gpus_that_are_free(monkeypatch, used, devices, jobs, expected):
    listing = "".join(f"GPU-{index}, {memory}, 80000, 0\n" for index, memory in enumerate(used))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setattr(slots, "choose_device", lambda _: "cuda")
    monkeypatch.setattr(slots.subprocess, "check_output", lambda *_, **__: listing)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=index))
    planned = slots.plan_slots(TrainSettings(devices=devices), jobs, trainings=9)
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in planned] == expected


@pytest.mark.parametrize(("cores", "trainings", "threads"), [(2, 9, [1, 1]), (16, 9, [4] * 4), (16, 2, [8, 8])])
def test_without_a_gpu_members_share_out_the_cores(monkeypatch, cores, trainings, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    planned = slots.plan_slots(TrainSettings(device="cpu"), None, trainings)
    np.testing.assert_equal([int(slot["OMP_NUM_THREADS"]) for slot in planned], threads)
