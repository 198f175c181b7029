import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import long_table, read

from stforecast import InputError
from stforecast.cli.inspection import print_inspection
from stforecast.workflows.inspect import inspect


@pytest.fixture(scope="module")
def speeds():
    """A's readings have a sentinel, B freezes, D is dead, and all are out for half an hour."""
    values = np.random.default_rng(0).uniform(40, 90, (600, 4)).round(1)
    values[[10, 20, 30], 0], values[200:260, 1], values[:, 3], values[100:106] = -999, 55.5, np.nan, np.nan
    return values


@pytest.fixture(scope="module")
def found(speeds):
    edges = pd.DataFrame({"source": [*"AB"], "target": [*"BC"]})
    return inspect(long_table("ABCD", **{"speed (km/h)": speeds}), edges=edges)


def test_the_clock_and_its_gaps(found):
    clock = [found[key] for key in ("nodes", "steps", "step_seconds", "start", "end")]
    assert clock == [4, 600, 300, "2024-03-01T00:00:00", "2024-03-03T01:55:00"]
    assert found["gaps"] == {"count": 1, "steps": 6, "longest": [{"start": "2024-03-01T08:20:00", "steps": 6}]}


def test_the_periods_are_shares_of_the_steps_with_readings(capsys):
    found = inspect(long_table("AB", "1D", "2024-01-01", speed=np.random.default_rng(0).uniform(40, 90, (100, 2))))
    assert found["periods"]["validation"] == {"start": "2024-03-11T00:00:00", "end": "2024-03-20T00:00:00"}
    print_inspection(found | {"next": ""}, ())
    assert "validation from 2024-03-11T00:00:00, test from 2024-03-21T00:00:00" in capsys.readouterr().out


def test_frozen_readings_are_counted_as_observed_and_sentinels_are_not(found, speeds):
    about = found["variables"]["speed"]
    assert (about["observed"], about["unit"]) == (3 * 594 - 3, "km/h")
    assert about["mean"] == pytest.approx(speeds[speeds > 0].mean())
    assert (about["sentinels"], about["frozen"], found["dead_nodes"]) == ({"-999": 3}, {"B": 60}, ["D"])


def test_the_graphs_degrees_and_components(found):
    graph = found["graph"]
    assert (graph["links"], graph["components"], graph["isolated"]) == (2, 2, ["D"])
    assert graph["degree"] == {"min": 0, "median": 1, "max": 2}


def test_the_faults_are_told_in_words(found, capsys):
    print_inspection(found | {"next": "stforecast train"}, ())
    text = capsys.readouterr().out
    assert all(fact in text for fact in ("-999 occurs 3 times", "60 frozen readings, at 'B'", "6 empty steps"))


@pytest.mark.parametrize(("missing", "told"), [(0, "none"), (7, "7 missing readings, but no empty step")])
def test_gaps_are_none_only_where_no_reading_is_missing(missing, told, capsys):
    values = np.random.default_rng(0).uniform(40, 90, (100, 3))
    values[10 : 10 + missing, 1] = np.nan
    print_inspection(inspect(long_table("ABC", speed=values)) | {"next": ""}, ())
    assert f"Gaps       {told}\n" in capsys.readouterr().out


def test_messages_name_a_file_from_the_working_folder(tmp_path, readings, run):
    (tmp_path / "exports").mkdir()
    readings.assign(remark="fine").to_csv("exports/march.csv", index=False)
    notices = run("inspect", "exports/march.csv")[2]
    assert "exports/march.csv: left out 'remark'" in notices and str(tmp_path) not in notices


def test_stations_are_named_after_their_folders_from_any_working_folder(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for name in ("north", "south"):
        (tmp_path / name).mkdir()
        rows = long_table("A", temp=random.normal(size=(50, 1)), humidity=random.uniform(40, 90, (50, 1)))
        rows.drop(columns="node").to_csv(tmp_path / name / "log.csv", index=False)
    monkeypatch.chdir(tmp_path / "north")
    assert read(["log.csv", "../south/log.csv"]).nodes == ("north", "south")


def test_an_unknown_target_is_answered_with_every_variable():
    names = [f"{letter}{letter}" for letter in "abcdefghijklmnopqrstu"]
    rows = long_table("AB", **dict.fromkeys(names, np.random.default_rng(0).normal(size=(50, 2))))
    with pytest.raises(InputError, match="The choices are") as caught:
        inspect(rows, settings={"data.targets": "wind"})
    assert all(repr(name) in str(caught.value) for name in names)


def test_a_wide_tables_variable_is_said_to_take_a_name(run, readings):
    readings.pivot(index="time", columns="node", values="temp").to_csv("export.csv")
    assert "'export' (--target gives it another name)" in run("inspect", "export.csv")[2]
    assert "Variables: 'temp'." in run("inspect", "export.csv", "--set", "data.targets=[temp]")[2]


def test_the_order_of_day_and_month_is_told_whichever_file_shows_it(run):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), pd.date_range("2024", periods=60), [*"AB"])
    table[:30].to_csv("1.csv", index_label="date")
    table[30:].to_csv("2.csv", index_label="date", date_format="%d/%m/%Y")
    assert "Dates are read day first." in run("inspect", "1.csv", "2.csv")[2]


def test_the_command_prints_json_and_what_to_run_next_without_loading_torch(tmp_path, readings):
    readings.to_csv(tmp_path / "my data.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-m", "stforecast", "inspect", "my data.csv", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["next"].endswith("train 'my data.csv' --target temp --horizon 1h")
    assert not {"torch", "xarray", "mlflow"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_target_may_name_all_levels_of_a_field():
    axes = {"time": pd.date_range("2024", periods=30), "level": [500, 850], "station": ["A", "B"]}
    field = xr.DataArray(np.arange(120.0).reshape(30, 2, 2), axes, name="t")
    assert inspect(field, settings={"data.targets": "T"})["suggested"]["target"] == "t_500"
