"""Models that an earlier version saved must open, and forecast what they did then.

If a change fails these tests, raise `storage.FORMAT` and migrate the older format. Never save these models again.
"""

import hashlib
import json
import runpy
import shutil
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stforecast
from stforecast import InputError
from stforecast.features.windows import Windows
from stforecast.inference.headroom import tops_of
from stforecast.inference.storage import FORMAT

STORED = Path(__file__).parents[1] / "stored"
FOLDERS = [STORED / f"format-{number}" for number in range(1, FORMAT + 1)]
RELEASED_JOB = {"horizon": 2, "settings": {"train.steps": 60, "model.hidden": 3, "model.head": 8}}


def variants_of(folder):
    with tarfile.open(folder / "variants.tar.xz") as archive:
        return [Path(name).parent.name for name in archive.getnames() if name.endswith("forecast.csv")]


def assert_forecasts_as_it_did(folder, fresh):
    model = stforecast.load(folder / "model")
    table = model.forecast_at(model.read(fresh)).to_frame()
    expected = pd.read_csv(folder / "forecast.csv", dtype={"node": str})
    assert [time.isoformat() for time in table.time] == expected.time.tolist()
    assert table[["node", "variable"]].values.tolist() == expected[["node", "variable"]].values.tolist()
    # Bands are calibrated outside the weights, so a later version may mend those of an earlier format.
    kept = slice("forecast", "q0.95" if "status" in expected else "forecast")
    np.testing.assert_allclose(table.loc[:, kept], expected.loc[:, kept], atol=4e-3)
    widths = [part["q0.95"] - part["q0.05"] for part in (table, expected)]
    assert (widths[0] > 0.7 * widths[1]).all() and np.median(widths[0] / widths[1]) < 1.5


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(FOLDERS[-1], tmp_path / "copy")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_default_model_forecasts_as_it_did(folder):
    assert_forecasts_as_it_did(folder, folder / "fresh.csv")


@pytest.mark.parametrize(("folder", "name"), [(folder, name) for folder in FOLDERS for name in variants_of(folder)])
def test_every_other_model_forecasts_as_it_did(folder, name, tmp_path):
    if name.startswith("pygt") and not find_spec("torch_geometric_temporal"):
        pytest.skip("needs PyG Temporal")
    shutil.unpack_archive(folder / "variants.tar.xz", tmp_path, filter="data")
    assert_forecasts_as_it_did(tmp_path / name, tmp_path / "fresh.nc")


def test_the_loader_that_was_logged_to_mlflow_with_format_1_runs_on_this_code():
    model = runpy.run_path(str(STORED / "loader_of_format_1.py"))["_load_pyfunc"](str(FOLDERS[0] / "model"))
    fresh, expected = (pd.read_csv(FOLDERS[0] / name, dtype={"node": str}) for name in ("fresh.csv", "forecast.csv"))
    np.testing.assert_allclose(model.predict(fresh).forecast, expected.forecast, atol=4e-3)


def test_the_stand_ins_for_format_1s_extremes_are_no_top():
    model = stforecast.load(FOLDERS[0] / "model")
    windows = Windows(model.read(FOLDERS[0] / "fresh.csv"), model.schema, model.features)
    assert np.isnan(tops_of(windows)).all()


def test_the_stored_model_has_every_part():
    model = stforecast.load(FOLDERS[0] / "model")
    scaler, calendar, nodes = model.features.scaler, model.features.calendar, model.features.nodes
    assert len(model.network.backbones) == 2 and nodes.leaders.nodes.size and nodes.statics.size
    assert calendar.seasons and calendar.yearly and calendar.holidays and calendar.kinds > 1
    assert nodes.usual.drifts.any() and scaler.is_angle.any() and 100 in scaler.ceiling
    assert np.ptp(nodes.scale) > 0.5 and np.ptp(model.calibration.by_lead) > 0.1


def test_the_present_format_is_what_is_saved_now(copied):
    stforecast.load(copied / "model").save(copied / "again")
    before, now = (json.loads((copied / name / "forecaster.json").read_bytes()) for name in ("model", "again"))
    assert now == before  # its checksum covers the arrays


def test_windows_line_endings_do_no_harm(copied):
    for path in (copied / "model" / "forecaster.json", copied / "fresh.csv"):
        path.write_text(path.read_text("utf-8"), "utf-8", newline="\r\n")
    assert_forecasts_as_it_did(copied, copied / "fresh.csv")


def test_a_newer_format_is_refused_by_name_whatever_else_it_holds(tmp_path):
    (tmp_path / "forecaster.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"has format {FORMAT + 1}, .* up to format {FORMAT}. Upgrade"):
        stforecast.load(tmp_path)


def test_a_model_that_a_later_version_added_is_named_and_not_called_damaged(copied):
    path = copied / "model" / "forecaster.json"
    manifest = json.loads(path.read_bytes())
    del manifest["sha256"]
    manifest["schema"]["model"]["name"] = "gcrn3"
    content = json.dumps(manifest, sort_keys=True).encode() + path.with_name("arrays.safetensors").read_bytes()
    path.write_text(json.dumps(manifest | {"sha256": hashlib.sha256(content).hexdigest()}))
    with pytest.raises(InputError, match=r"model\.name = 'gcrn3'.* Upgrade"):
        stforecast.load(copied)


@pytest.fixture
def released(tmp_path):
    """A run, a comparison and an unfinished run, each as the first release left it."""
    shutil.unpack_archive(STORED / "runs-of-format-1.tar.xz", tmp_path, filter="data")
    return tmp_path


def test_a_run_of_format_1_is_reported_and_known_to_be_finished(released):
    readings, before = (
        pd.read_parquet(released / "readings.parquet"),
        json.loads((released / "run/metrics.json").read_bytes()),
    )
    assert f"{before['test']['mae']:.2f}" in stforecast.report(released / "run").read_text("utf-8")
    again = stforecast.train(readings, **RELEASED_JOB, out=released / "run", resume=True)
    assert again.metrics["test"]["mae"] == before["test"]["mae"]
    scores = stforecast.backtest(again, readings).scores
    assert scores["x"]["model"]["mae"] == pytest.approx(before["test"]["mae"], 1e-4)


def test_a_run_of_format_1_that_stopped_after_saving_its_model_keeps_it(released):
    readings, run = pd.read_parquet(released / "readings.parquet"), released / "run"
    before = (run / "model/arrays.safetensors").read_bytes()
    (run / ".done").unlink()
    again = stforecast.train(readings, **RELEASED_JOB, out=run, resume=True)
    assert again.metrics["test"]["mae"] == json.loads((run / "metrics.json").read_bytes())["test"]["mae"]
    (run / "metrics.json").unlink()
    with pytest.raises(InputError, match="A model that is saved there still forecasts"):
        stforecast.train(readings, **RELEASED_JOB, out=run, resume=True)
    assert (run / "model/arrays.safetensors").read_bytes() == before


def test_a_comparison_of_format_1_is_ranked_again_without_training(released, monkeypatch):
    monkeypatch.delattr("stforecast.workflows.compare.run_jobs")
    folder, readings = released / "comparison", pd.read_parquet(released / "readings.parquet")
    before = pd.read_csv(folder / "leaderboard.csv")
    again = stforecast.compare(readings, models="gcn,seasonal", seeds=1, **RELEASED_JOB, out=folder)
    assert again.leaderboard.mae.tolist() == pytest.approx(before.mae.tolist())
    assert "seasonal" in stforecast.report(folder).read_text("utf-8")


def test_an_unfinished_run_of_format_1_is_finished(released):
    readings = pd.read_parquet(released / "readings.parquet")
    job = RELEASED_JOB | {"settings": RELEASED_JOB["settings"] | {"data.stamps": "instant", "data.amounts": []}}
    model = stforecast.train(readings, **job, out=released / "unfinished", resume=True)
    assert model.metrics["test"]["mae"] < model.metrics["baselines"]["persistence"]["mae"]
