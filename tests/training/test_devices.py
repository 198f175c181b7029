"""Several processes give the numbers of one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import torch
from helpers import QUICK, quick_train, weather

from stforecast import ForecastError, InputError
from stforecast.config.settings import TrainSettings
from stforecast.papers.lab import Lab
from stforecast.training.checkpoints import Checkpoints
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.distributed.launchers import Ranks, launched
from stforecast.training.distributed.shared_memory import pack, share, unpack
from stforecast.training.distributed.strategy import trainer_options
from stforecast.training.sampler import Samplers
from stforecast.training.signals import Signals
from stforecast.training.task import Step, Task
from stforecast.training.trainer import fit

X = torch.linspace(-0.4, 0.6, 21).view(7, 3)
# Of three processes, the second gets the rows 1 and 4, which have no target at all.
Y = torch.tensor([[1, 0, 1], [np.nan] * 3, [1, np.nan, np.nan], [0, 1, 0], [np.nan] * 3, [np.nan, 0, 0], [1, 1, 1]])
EXACT = {"model.dropout": 0, "train.steps": 20}


def slope_problem():
    class Slope(Task):
        def __init__(self):
            super().__init__()
            self.slope, self.unused = torch.nn.Parameter(torch.tensor(0.5)), torch.nn.Parameter(torch.ones(1))

        def step(self, batch):
            x, y = batch
            total, count = ((self.slope * x - y.nan_to_num()).square() * y.isfinite()).sum(), y.isfinite().sum()
            return Step(total / count.clamp(min=1), {"loss": (total.detach(), count)})

    class Rows:
        batches_an_epoch = 1

        def to(self, device):
            pass

        def training(self, step, progress, rows):
            return X[rows], Y[rows]

        def validation(self, rows):
            return [(X[[row]], Y[[row]]) for row in (0, 2)][rows]

    return Slope(), Rows()


@pytest.mark.parametrize("devices", [1, 3])
def test_uneven_masks_give_the_gradient_and_the_score_of_the_whole_batch(devices, tmp_path):
    task, feed = slope_problem()
    settings = TrainSettings(
        steps=1, devices=devices, device="cpu", precision="32", optimizer="adamw", average_weights=False
    )
    with Signals() as signals, ProcessGroup.start(settings) as group:
        state = fit(task, share(group, Samplers(feed)), settings, group, signals, Checkpoints(tmp_path, 1))
    gradient = state.optimizer["state"][0]["exp_avg"] / 0.1  # Adam's first moment after one step
    assert gradient.item() == pytest.approx((2 * X * (0.5 * X - Y)).nanmean().item(), rel=1e-5)
    assert state.history[0]["train/loss"] == pytest.approx((0.5 * X - Y).square().nanmean().item())
    assert state.history[0]["val/loss"] == pytest.approx((task.slope * X - Y)[[0, 2]].square().nanmean().item())
    assert not psutil.Process().children()


def test_three_processes_train_the_model_of_one_even_with_two_test_origins():
    table = weather()
    table.loc[np.random.default_rng(0).random(len(table)) < 0.3, "temp"] = np.nan
    settings = {"split.test": 0.004, "train.learning_rate": 1e-4}  # large steps magnify rounding errors
    alone, shared = (quick_train(table, EXACT | settings, target="temp", devices=n) for n in (1, 3))
    assert shared.metrics["test"]["count"] == alone.metrics["test"]["count"] <= 2 * 3 * 3
    for split in ("validation", "test"):
        assert shared.metrics[split]["mae_by_lead"] == pytest.approx(alone.metrics[split]["mae_by_lead"], rel=1e-3)
    assert shared.metrics["history"] == [pytest.approx(scores, rel=1e-3) for scores in alone.metrics["history"]]


def test_a_notebook_trains_on_two_devices_that_each_keep_half_of_the_cores(readings, monkeypatch, tmp_path):
    class Counting(torch.nn.Linear):
        def __init__(self, spec):
            super().__init__(spec.in_channels, spec.hidden)

        def forward(self, x):
            if self.training and torch.distributed.is_initialized():
                (tmp_path / f"rank {torch.distributed.get_rank()} has {torch.get_num_threads()}").touch()
            return super().forward(x[:, -1])

    monkeypatch.setattr("pytorch_lightning.trainer.connectors.accelerator_connector._IS_INTERACTIVE", True)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    torch.set_num_threads(2)
    try:
        quick_train(readings, {"train.steps": 2}, model=Counting, devices=2)
        assert torch.get_num_threads() == 2 and "OMP_NUM_THREADS" not in os.environ
    finally:
        torch.set_num_threads(1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rank 0 has 1", "rank 1 has 1"]


def test_large_arrays_are_mapped_and_not_copied(tmp_path):
    series = np.arange(100_000, dtype=np.float32)
    payload = pack({"series": series, "name": "speed"}, tmp_path / "arrays")
    content = unpack(payload, tmp_path / "arrays")
    assert len(payload.pickled) < 1000 and not content["series"].flags.owndata
    assert (content["series"] == series).all() and content["name"] == "speed"


def test_a_temporary_folder_that_takes_no_copy_of_the_data_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    monkeypatch.setattr(ProcessGroup, "barrier", lambda _: None)
    with pytest.raises(ForecastError, match=r"gone: .* Set TMPDIR"):
        share(ProcessGroup(Ranks(size=2), torch.device("cpu")), "a feed")


def test_the_copy_of_the_data_may_lie_on_nfs_which_keeps_a_file_while_it_is_mapped(tmp_path, monkeypatch):
    def unlink(path, *, dir_fd=None):
        os.rename(path, Path(path).with_name(".nfs0001"), src_dir_fd=dir_fd, dst_dir_fd=dir_fd)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "unlink", unlink)
    group = Mock(ranks=Ranks(size=2), is_rank_zero=True, broadcast=lambda sent: sent, gather=lambda own: [own])
    assert share(group, np.ones(100_000)).sum() == 100_000


@pytest.mark.parametrize(("settings", "devices"), [({"train.batch_size": 2}, 3), ({}, 64)])
def test_more_processes_than_windows_in_a_batch_are_refused_before_any_starts(readings, settings, devices, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(InputError, match=rf"train\.batch_size must be at least {devices}"):
        quick_train(readings, settings, devices=devices)


def test_the_others_end_well_where_the_run_is_finished_whatever_lies_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit('a script of the user')")
    monkeypatch.chdir(tmp_path)
    with ProcessGroup.start(TrainSettings(devices=2, device="cpu")) as group:
        share(group, "a feed")
        group.broadcast(None)
        (worker,) = group._workers._processes.values()
    assert worker.returncode == 0


@pytest.fixture
def step(monkeypatch):
    """The variables of one task of `srun -n 8`, on a part of its job's nodes."""
    job = {"STEP_NUM_TASKS": 8, "NTASKS": 8, "PROCID": 5, "LOCALID": 1, "NODEID": 2, "JOB_ID": 7, "STEP_ID": 0}
    job |= {"NODELIST": "a,gpu[01-06]", "STEP_NODELIST": "gpu[03-04,06],z[1-2]", "TASK_PID": os.getpid()}
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": str(value) for name, value in job.items()})
    return os.environ


def test_srun_gives_each_task_its_ranks_and_each_step_its_own_address(step):
    assert ProcessGroup.start(TrainSettings(device="cpu")).ranks == Ranks(rank=5, size=8, local_rank=1, machine=2)
    address = launched(1).address
    step["SLURM_STEP_ID"] = "1"
    assert address.startswith("tcp://gpu03:") and launched(1).address != address
    step.update(MASTER_ADDR="fast-gpu03", MASTER_PORT="1234")
    assert launched(1).address == "tcp://fast-gpu03:1234"


def test_a_command_of_an_interactive_shell_is_alone_but_a_step_that_it_starts_is_not(step):
    step["SLURM_PTY_PORT"] = "40000"
    assert launched(1).ranks.size == 8
    with subprocess.Popen(["/bin/sh"], stdin=subprocess.PIPE, process_group=0) as shell:
        step["SLURM_TASK_PID"] = str(shell.pid)
        assert ProcessGroup.start(TrainSettings(device="cpu")).ranks == Ranks()


def test_a_recipe_gives_lightning_the_index_of_its_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    lab = Lab(Mock(training=lambda seed: TrainSettings()), tmp_path, Mock())
    assert trainer_options(ProcessGroup(Ranks(), lab.device))["devices"] == [0]


@pytest.fixture
def two_hosts():
    """Two network namespaces, joined only to each other. Each has an interface of its own name."""
    names = [f"stf{os.getpid()}{side}" for side in "ab"]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        first, second = names
        commands = [f"netns add {second}", f"-n {first} link add {first} type veth peer name {second} netns {second}"]
        for number, name in enumerate(names, 1):
            commands += [f"-n {name} addr add 10.77.0.{number}/24 dev {name}"]
            commands += [f"-n {name} link set {device} up" for device in (name, "lo")]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_two_hosts_train_one_model_through_torchrun_on_the_files_of_the_first(two_hosts, readings, tmp_path):
    flags = [part for key, value in (QUICK | EXACT).items() for part in ("--set", f"{key}={value}")]
    hosts = []
    for rank, name in enumerate(two_hosts):
        (tmp_path / name).mkdir()  # they share no folder
        (readings.head(10) if rank else readings).to_parquet(tmp_path / name / "data.parquet")
        launcher = f"torch.distributed.run --nnodes 2 --node-rank {rank} --master-addr 10.77.0.1 --master-port 29500"
        job = "-m stforecast train data.parquet --horizon 3 --history 12 --out run"
        command = ["ip", "netns", "exec", name, sys.executable, "-m", *launcher.split(), *job.split(), *flags]
        # The resolver could not be reached from there, and torch would wait for it.
        environment = os.environ | {"GLOO_SOCKET_IFNAME": name, "RES_OPTIONS": "timeout:0 attempts:0"}
        hosts.append(subprocess.Popen(command, cwd=tmp_path / name, env=environment | {"OMP_NUM_THREADS": "1"}))
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.terminate()
    (metrics,) = Path(tmp_path).glob("*/run/metrics.json")
    assert metrics.parts[-3] == two_hosts[0] and not (tmp_path / two_hosts[1] / "run").exists()
    expected = quick_train(readings, EXACT).metrics["test"]["mae"]
    assert json.loads(metrics.read_text())["test"]["mae"] == pytest.approx(expected, rel=1e-3)
