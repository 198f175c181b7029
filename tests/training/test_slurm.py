"""A real SLURM of two nodes, both on this machine, in namespaces that have no network but loopback."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import QUICK_FLAGS, runs_of

import stforecast

pytestmark = pytest.mark.skipif(
    not os.environ.get("STFORECAST_TEST_SLURM"),
    reason="set STFORECAST_TEST_SLURM=1, as root, with slurmctld, slurmd, slurm-client, munge and iproute2 installed",
)

HOST = socket.gethostname().partition(".")[0]
JOB = ["my data.csv", "--horizon", "3", *QUICK_FLAGS]
TRAIN = [sys.executable, "-m", "stforecast", "train", *JOB, "--out", "run"]
# No address has the name of the first node, so a step on the second must not look for it.
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
LaunchParameters=use_interactive_step
NodeName=absent NodeAddr=127.0.0.1 Port=17001 CPUs=4
NodeName={host} NodeAddr=127.0.0.1 Port=17002 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
DAEMONS = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, getaddrinfo takes IPv4 to be off
mungekey --keyfile {folder}/key
munged --force --key-file {folder}/key --socket {folder}/munge --pid-file {folder}/munged.pid \
    --log-file {folder}/munged.log --seed-file {folder}/seed
slurmctld
unshare --uts sh -c "hostname absent; slurmd"
slurmd
echo started
read
"""
SLOW = """
import os, time, torch

class Slow(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.linear = torch.nn.Linear(spec.in_channels, spec.hidden)

    def forward(self, x):
        if "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
            time.sleep(1)
        return self.linear(x[:, -1])
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Runs a command on the cluster. The daemons and all their jobs end with the namespace's first process."""
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(host=HOST, folder=folder))
    variables = {"SLURM_CONF": str(folder / "slurm.conf"), "RES_OPTIONS": "timeout:0 attempts:0"}
    command = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | variables}
    with subprocess.Popen([*command, DAEMONS.format(host=HOST, folder=folder)], **pipes) as daemons:
        assert daemons.stdout.readline() == "started\n"
        enter = ["nsenter", f"--net=/proc/{daemons.pid}/ns/net"]
        yield lambda *words: subprocess.run(
            [*enter, *words], env=os.environ | variables, capture_output=True, text=True, timeout=120
        )


def test_srun_makes_one_run_of_four_tasks_on_two_nodes(slurm, run, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", HOST)
    exact = ["--set", "model.dropout=0", "--set", "train.learning_rate=1e-4", "--set", "train.steps=10"]
    done = slurm("srun", "-N", "2", "-n", "4", *TRAIN, *exact)
    assert done.returncode == 0 and "on 4 CPU processes" in done.stderr, done.stderr
    assert run("train", *JOB, *exact, "--out", "alone")[0] == 0
    shared, alone = (json.loads(Path(name, "metrics.json").read_text())["test"]["mae"] for name in ("run", "alone"))
    assert shared == pytest.approx(alone, rel=1e-3)


def test_a_step_on_part_of_an_allocation_starts_from_its_own_first_node(slurm, run):
    done = slurm("salloc", "-N", "2", "-n", "8", "srun", "-N", "1", "-n", "2", "-w", HOST, *TRAIN)
    assert done.returncode == 0 and "on 2 CPU processes" in done.stderr, done.stderr


@pytest.mark.parametrize("shell", ["srun -n 4 --pty bash --norc", "salloc -n 4"])
def test_a_command_typed_in_an_interactive_step_waits_for_nobody(slurm, run, shell):
    typed = shlex.quote(f"{shlex.join(TRAIN)}; exit")
    keyboard = f"echo {typed}; until [ -e ended ]; do sleep 0.1; done"
    done = slurm("bash", "-c", f"({keyboard}) | script -qc '{shell}; touch ended'")
    assert "on the CPU" in done.stdout and Path("run/model").exists(), done.stdout


def test_a_fault_of_the_first_task_ends_them_all(slurm, run):
    done = slurm("srun", "-N", "1", "-n", "2", "-w", HOST, *TRAIN, "--nodes", "mistyped.csv")
    assert done.returncode == 2 and "mistyped.csv" in done.stderr and "Traceback" not in done.stderr, done.stderr


def test_a_job_outlives_its_time_limit_and_ends_with_the_weights_of_an_unbroken_run(slurm, run, own_imports):
    script = (Path(__file__).parents[2] / "configs/slurm.sbatch").read_text()
    Path("job.sbatch").write_text(re.sub(r"#SBATCH --gpus.*\n", "", script))
    Path("mine.py").write_text(SLOW)
    Path(".venv").symlink_to(sys.prefix)
    job = [*JOB, "--model", "mine.py:Slow", "--set", "train.steps=100"]
    sizes = ["-N", "1", "-w", HOST, "--ntasks-per-node=2", "-c", "1", "--time=1", "--signal=B:USR1@10"]
    number = slurm("sbatch", "--parsable", *sizes, "--output=log", "job.sbatch", *job, "--out", "run").stdout.strip()
    for _ in range(240):
        state = slurm("scontrol", "show", "job", number).stdout
        if not re.search("JobState=(PENDING|RUNNING|COMPLETING)", state):
            break
        time.sleep(1)
    notices = Path("log").read_text()
    assert "JobState=COMPLETED" in state and "Restarts=1" in state, notices
    assert 0 < int(re.search(r"Stopped at step (\d+)", notices)[1]) < 100
    assert [tracked.info.status for tracked in runs_of(Path("run").absolute())] == ["FINISHED"]
    assert run("train", *job, "--devices", "2", "--out", "unbroken")[0] == 0
    resumed, unbroken = (stforecast.load(name, "mine.py:Slow").network.state_dict() for name in ("run", "unbroken"))
    assert all(weight.equal(unbroken[name]) for name, weight in resumed.items())
