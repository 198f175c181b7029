"""How a group ends. Mocks give gloo the ways of NCCL, which misses a lost rank and waits for all at its shutdown."""

import os
import threading

import psutil
import pytest
import torch
from helpers import QUICK, quick_train
from torch import distributed

import stforecast
from stforecast import ForecastError, InputError


@pytest.fixture
def endings(monkeypatch):
    """Each way that rank 0 ends its group, with the number of other ranks that are left."""
    seen = []

    def note(name, end):
        return lambda: (seen.append((name, len(psutil.Process().children()))), end())

    c10d = distributed.distributed_c10d
    monkeypatch.setattr(distributed, "destroy_process_group", note("destroy", c10d.destroy_process_group))
    monkeypatch.setattr(c10d, "_abort_process_group", note("abort", c10d._abort_process_group))
    return seen


def backbone(fault):
    """One that calls `fault` with its rank in each training step."""

    class Faulty(torch.nn.Linear):
        def __init__(self, spec):
            super().__init__(spec.in_channels, spec.hidden)

        def forward(self, x):
            if self.training and distributed.is_initialized():
                fault(distributed.get_rank())
            return super().forward(x[:, -1])

    return Faulty


def test_a_refusal_in_rank_0_ends_the_others_and_then_aborts(readings, tmp_path, endings):
    quick_train(readings, {"train.steps": 2}, out=tmp_path / "run")
    with pytest.raises(InputError, match=r"train\.steps"):
        quick_train(readings, out=tmp_path / "run", resume=True, devices=2)
    assert endings == [("abort", 0)] and not distributed.is_initialized()


def test_a_failure_in_another_rank_wakes_rank_0_and_is_named(readings, endings, monkeypatch):
    def fault(rank):
        if rank:
            raise ValueError("a broken card")
        assert distributed.ProcessGroup.aborted.wait(30)  # as in a collective of NCCL's
        raise RuntimeError("the communicator was aborted")

    monkeypatch.setattr(distributed.ProcessGroup, "aborted", threading.Event(), raising=False)
    monkeypatch.setattr(distributed.ProcessGroup, "abort", lambda group: group.aborted.set())
    with pytest.raises(ForecastError, match="Process 1 failed: a broken card"):
        quick_train(readings, model=backbone(fault), devices=2)
    assert distributed.ProcessGroup.aborted.is_set() and endings == [("abort", 0)]


def test_the_rank_that_was_killed_is_named_and_not_one_that_lost_it(readings, endings):
    with pytest.raises(ForecastError, match="Process 2 was killed by signal 9"):
        quick_train(readings, model=backbone(lambda rank: rank == 2 and os.kill(os.getpid(), 9)), devices=3)
    assert endings == [("abort", 0)]


def test_every_rank_hears_that_a_trial_is_pruned(readings, tmp_path, endings, monkeypatch):
    verdicts, started = iter([True]), []
    monkeypatch.setattr("optuna.Trial.should_prune", lambda _: next(verdicts, False))
    monkeypatch.setattr("subprocess.Popen.kill", lambda process: started.append(process.wait(30)))
    trials = stforecast.tune(readings, trials=2, devices=2, out=tmp_path / "search", settings=QUICK).trials
    assert list(trials.sort_index().state) == ["pruned", "complete"]
    assert [name for name, _ in endings] == ["destroy"] * 2 and set(started) == {0}
