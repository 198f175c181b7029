import io
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from helpers import QUICK_FLAGS, poison_the_head

from stforecast.models.backbones import BACKBONES
from stforecast.models.baselines import BASELINES


def test_train_ends_with_a_table_and_a_next_command_that_works(run):
    status, out, err = run("train", "my data.csv", "--target", "temp", "--horizon", "10min", *QUICK_FLAGS)
    rows = [line.split() for line in out.strip().splitlines()]
    assert status == 0
    assert rows[1] == ["lead", "gcrn2-gru", "persistence", "seasonal", "usual-median"]
    assert [row[0] for row in rows[2:5]] == ["5min", "10min", "all"]
    assert "3 nodes, 1000 steps of 5min" in err

    status, out, _ = run(*shlex.split(out.splitlines()[-1])[2:])
    table = pd.read_csv(io.StringIO(out))
    assert list(table) == ["origin", "lead", "time", "node", "variable", "forecast", "q0.05", "q0.95", "status"]
    assert table.iloc[-1, :5].tolist() == ["2024-03-04T11:15:00", 2, "2024-03-04T11:25:00", "C", "temp"]
    assert (status, len(table)) == (0, 6)


@pytest.mark.parametrize("name", ["out.csv", "new/out.parquet"])
def test_backtest_writes_strided_origins_and_prints_scores(run, model, name):
    start = "2024-03-04T08:00"
    status, out, _ = run("backtest", model.run_folder, "my data.csv", "--start", start, "--stride", "1h", "--out", name)
    table = pd.read_csv(name, parse_dates=["origin"]) if name.endswith("csv") else pd.read_parquet(name)
    assert table.origin.dt.hour.unique().tolist() == [8, 9, 10, 11]
    assert (status, len(table)) == (0, 4 * 3 * 3 * 2)
    assert "Backtest MAE for 'rain'" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent.csv"], "absent.csv"),
        (["train", "--config", "absent.yaml"], "absent.yaml"),
        (["train", "my data.csv", "--out", "."], "never overwritten"),
        (["predict", "nowhere", "my data.csv"], "no saved model"),
        (["predict", "runs:/0123/model", "my data.csv"], "cannot be fetched"),
        (["predict", "MODEL", "my data.csv", "--out", "my data.csv"], "one of the data files"),
        (["predict", "MODEL", "my data.csv", "--out", "x.pdf"], ".nc or .zarr"),
        (["predict", "MODEL", "my data.csv", "--at", "noon"], "ISO 8601"),
        (["predict", "MODEL", "my data.csv", "--at", "2030-01-01"], "runs from"),
        (["backtest", "MODEL", "my data.csv", "--start", "2030-01-01"], "out of range"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, model, arguments, message):
    status, out, err = run(*[model.run_folder if argument == "MODEL" else argument for argument in arguments])
    assert (status, out, err.count("Error: ")) == (2, "", 1)
    assert message in err.splitlines()[-1]


def test_a_nan_forecast_exits_1_and_prints_nothing(run, model, monkeypatch):
    poison_the_head(monkeypatch)
    assert run("predict", model.run_folder, "my data.csv")[:2] == (1, "")


def test_models_lists_every_name_that_has_a_network(run):
    status, out, _ = run("models")
    assert (status, {line.split()[0] for line in out.splitlines()}) == (0, {*BACKBONES, *BASELINES, "conv-lstm"})


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["train", "--set", "model.hiden=3"], 2)])
def test_help_and_typos_load_no_heavy_library(arguments, status):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stforecast", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "torch", "mlflow"}


def test_predict_loads_no_trainer_tracker_or_plotter(model, run):
    command = [sys.executable, "-X", "importtime", "-m", "stforecast", "predict", model.run_folder, "my data.csv"]
    notices = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in notices.splitlines()}
    assert "torch" in imported
    assert not imported & {"mlflow", "pytorch_lightning", "altair", "xarray", "optuna", "fastapi"}
