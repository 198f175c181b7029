import itertools
import os
import queue
import subprocess
import sys
import threading

import pytest
import torch
from helpers import quick_train

from stforecast.training import contention

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a thread waits for a core")

# Whether torch's threads use the processor while they wait, with GOMP_SPINCOUNT so high that they never stop.
SPINNING = """
import time, torch
from stforecast.training.contention import _idle_threads

def spins():
    time.sleep(0.3)
    torch.ones(1 << 20).exp_()
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(0.3)
    return time.process_time() - before > 0.01

torch.set_num_threads(2)
results = [spins()]
with _idle_threads():
    results.append(spins())
print(*results, spins())
"""


@pytest.mark.skipif(sys.platform == "linux" and len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_idle_threads_stop_the_spinning_for_as_long_as_they_last():
    environment = os.environ | {"GOMP_SPINCOUNT": "infinite"}
    assert subprocess.check_output([sys.executable, "-c", SPINNING], env=environment).split() == [
        b"True",
        b"False",
        b"True",
    ]


def test_a_thread_that_waits_for_its_core_is_noticed():
    core, seen = {min(os.sched_getaffinity(0))}, queue.SimpleQueue()

    def poll():
        seen.put(any(itertools.islice(contention._contention(threading.Event()), 50)))

    def spin():
        os.sched_setaffinity(0, core)
        while seen.empty():
            pass

    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        os.sched_setaffinity(rival.pid, core)
        threads = [threading.Thread(target=target) for target in (poll, spin)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        rival.kill()
    assert seen.get()


def test_threads_sleep_from_the_first_contended_poll_to_the_third_calm_one(monkeypatch):
    states, is_asleep = [], threading.Lock()

    def polls(_):
        for mark in "..x.x.....x.":
            yield mark == "x"
            states.append("z" if is_asleep.locked() else "-")

    monkeypatch.setattr(contention, "_contention", polls)
    monkeypatch.setattr(contention, "_idle_threads", lambda: is_asleep)
    contention._watch(threading.Event())
    assert "".join(states) == "--zzzzz---zz" and not is_asleep.locked()


def test_a_training_watches_for_contention(monkeypatch, readings):
    watches = queue.SimpleQueue()
    monkeypatch.setattr(contention, "_watch", watches.put)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    quick_train(readings, {"train.steps": 2})
    assert watches.get(timeout=10).is_set()
