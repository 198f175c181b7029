import io
import shlex
import sys
from functools import partial

import mlflow
import pandas as pd
import pytest
import torch
from helpers import QUICK, QUICK_FLAGS

import stforecast
from stforecast import InputError
from stforecast.config.comparison import plan_entries
from stforecast.config.settings import Settings

JOB = ["my data.csv", "--target", "temp", "--horizon", "3", *QUICK_FLAGS]
CODE = """
import torch

class Last(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.linear = torch.nn.Linear(spec.in_channels, spec.hidden)

    def forward(self, x):
        return self.linear(x[:, -1])

class First(Last):
    def forward(self, x):
        return self.linear(x[:, 0])
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, own_imports):
    (path := tmp_path / "mine.py").write_text(CODE)
    return path


def test_the_command_line_trains_and_forecasts_with_a_file_of_ones_own(run):
    status, out, _ = run("train", *JOB, "--model", "mine.py:Last", "--out", "out")
    assert status == 0 and "custom-Last" in out
    status, out, _ = run(*shlex.split(out.splitlines()[-1])[2:])
    expected = stforecast.load("out", backbone=sys.modules["mine"].Last).predict("my data.csv").temp
    assert pd.read_csv(io.StringIO(out)).forecast.tolist() == pytest.approx(expected.values.ravel().tolist())

    for others in ([], ["--backbone", "mine.py:First"]):  # whose weights would fit
        status, _, err = run("predict", "out", "my data.csv", *others)
        assert status == 2 and "--backbone FILE.py:Last" in err


def test_a_class_is_compared_as_it_trains_alone_and_old_results_are_kept_only_if_asked(readings, tmp_path):
    class Local(torch.nn.Linear):  # which no other process can import
        def __init__(self, spec):
            super().__init__(spec.in_channels, spec.hidden)

        def forward(self, x):
            return super().forward(x.mean(dim=1))

    job = {"target": "temp", "horizon": 3, "settings": QUICK}
    compare = partial(stforecast.compare, readings, models=[Local], seeds=1, out=tmp_path / "out", **job)
    alone = stforecast.train(readings, model=Local, **job).metrics["test"]["mae"]
    assert compare().leaderboard.mae.to_dict() == {"custom-Local": pytest.approx(alone)}
    with pytest.raises(InputError, match="whose code may have changed"):
        compare()
    (parent,) = mlflow.search_runs(None, f"tags.run_folder = '{tmp_path / 'out'}'", search_all_experiments=True).status
    assert parent == "FINISHED"
    assert compare(resume=True).leaderboard.mae.tolist() == [pytest.approx(alone)]


def test_a_search_ends_with_a_command_that_brings_the_backbone(run):
    search = ["tune", *JOB, "--model", "mine.py:Last", "--trials", 1, "--out", "out"]
    assert run(*search)[1].endswith("train --config out/best.yaml --model mine.py:Last\n")
    assert "whose code may have changed" in run(*search)[2]


def test_each_backbone_of_a_comparison_has_a_name_of_its_own(mine):
    members = plan_entries(Settings(), f"gcn, {mine}:Last, {mine}:Last:no-graph, {mine}:First", seeds=1)
    assert [member.label for member in members] == ["gcn", "custom-Last", "custom-Last:no-graph", "custom-First"]
    with pytest.raises(InputError, match="both be called custom-lambda"):
        plan_entries(Settings(), [lambda spec: 1, lambda spec: 2], seeds=1)


@pytest.mark.parametrize(
    ("code", "place", "message"),
    [
        (CODE, "mine.py", "like mine.py:MyBackbone"),
        (CODE, "absent.py:Last", "no such file"),
        (CODE, "mine.py:Lats", "Did you mean 'Last'"),
        (CODE, "json.py:Last", "another module called 'json'"),
        (CODE + "made = torch.nn.Identity()", "mine.py:made", "not an instance of Identity"),
        (CODE.replace("spec):", "spec, width):"), "mine.py:Last", "built from one argument"),
        (CODE[:60], "mine.py:Last", "line 5"),
        ("", "mine.py:Last", "defines no 'Last'"),
        ("\0\1\2", "mine.py:Last", "null bytes"),
        ("\nimport absent", "mine.py:Last", "mine.py, line 2: importing it failed (ModuleNotFoundError"),
    ],
)
def test_a_bad_backbone_file_is_refused_with_its_cause(run, mine, code, place, message):
    mine.write_text(code)
    mine.with_stem("json").write_text(code)
    status, out, err = run("train", *JOB, "--model", place)
    assert (status, out) == (2, "") and message in err
