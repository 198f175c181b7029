import json
import runpy
from argparse import Namespace
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import QUICK, long_table

from stforecast.errors import InputError

ACCURACY = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/accuracy.py")))


def run_here(function, *arguments):
    future = Future()
    future.set_result(function(*arguments))
    return future


def test_a_folder_is_scored_beside_its_rivals_on_its_own_origins(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # so that the tests' store is put back afterwards
    values = np.random.default_rng(0).normal(20, 1, (402, 2)).round(2)
    long_table("AB", "1h", x=values).to_csv(tmp_path / "readings.csv", index=False)
    (tmp_path / "task.json").write_text(json.dumps({"target": "x", "horizon": 2, "stride": 7}))
    task = ACCURACY.load_task(str(tmp_path), None)
    arguments = Namespace(config=None, rivals="zero", origins=None, seeds=1)
    ACCURACY.benchmark(SimpleNamespace(submit=run_here), [task._replace(settings=task.settings | QUICK)], arguments)

    ours, rival = (line.split(" | ") for line in capsys.readouterr().out.splitlines() if tmp_path.name in line)
    origins = np.arange(int(0.8 * 402) - 1, 400, 7)
    assert rival[1:5] == ["zero", str(len(origins)), f"{values[origins[:, None] + [1, 2]].mean():.3f}", ours[2]]


def test_a_folder_without_a_task_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a folder with readings and a task\.json"):
        ACCURACY.load_task(str(tmp_path), None)
