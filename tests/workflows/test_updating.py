"""`update` makes a new model from an old one and newer readings."""

import json
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import QUICK, long_table, quick_train, runs_of
from mlflow import MlflowClient

import stforecast
from stforecast import InputError
from stforecast.models.head import DirectHead
from stforecast.workflows.lineage import open_parent

DAY, LEARNT, GIVEN, STEPS = 24, 24 * 20, 24 * 36, 24 * 44
TABLE = pd.DataFrame({"node": list("ABCDEF"), "x": [0.0, 10, 20] * 2, "y": [0.0] * 3 + [10] * 3})
JOB = {"horizon": 3, "history": 12}
SPLIT = {"split.val": 0.125, "split.test": 0}
ON_CPU = {key: QUICK[key] for key in ("train.precision", "train.device")}
BRIEF = ON_CPU | {"train.steps": 4}
STORED = Path(__file__).parents[1] / "stored"


def temperature(x, seed=0):
    """A daily wave that grows after the learnt days, weather that all share, and a slope to the east."""
    steps = np.arange(STEPS)
    shared = np.where(steps < LEARNT, 3, 6) * np.sin(steps * 2 * np.pi / DAY)
    shared += np.random.default_rng(0).normal(0, 0.1, STEPS).cumsum()
    return 20 + shared[:, None] + 0.2 * np.asarray(x) + np.random.default_rng(seed + 1).normal(0, 0.2, (STEPS, len(x)))


VALUES = temperature(TABLE.x)


def rows(first=0, stop=GIVEN, values=VALUES, nodes=TABLE.node):
    return long_table(nodes, step="1h", temp=values).iloc[first * len(nodes) : stop * len(nodes)]


def update(model, data, settings=BRIEF, **options):
    return stforecast.update(model, data, settings=settings, **options)


def later_scores(model, data=None, **options):
    data = rows(0, STEPS) if data is None else data
    return stforecast.backtest(model, data, start=data.time.unique()[GIVEN], **options)


def weights_of(model):
    return torch.cat([weight.flatten() for weight in model.network.parameters()])


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def old():
    return quick_train(rows(0, LEARNT), SPLIT | {"train.steps": 80}, nodes=TABLE, **JOB)


@pytest.fixture(scope="module")
def new(old):
    before = files_of(old.run_folder)
    model = update(old.run_folder, rows(), ON_CPU)
    assert files_of(old.run_folder) == before
    return model


def test_the_new_model_has_learnt_the_change_and_its_band_holds(old, new):
    before, after = (later_scores(model).scores["temp"]["model"] for model in (old, new))
    assert after["mae"] < 0.9 * before["mae"]
    assert 0.82 < after["coverage"] < 0.97
    assert not new.metrics["update"]["kept_old_weights"]
    assert new.schema.learnt_until == rows().time.max().isoformat()


def test_the_old_model_is_scored_on_the_last_quarter_of_the_fresh_readings(old, new):
    first = GIVEN - (GIVEN - LEARNT) // 4
    unaided = replace(old, calibration=replace(old.calibration, fitted_steps=first))  # by its errors before then
    scores = stforecast.backtest(unaided, rows(), start=rows().time.unique()[first - 1]).scores["temp"]["model"]
    assert new.metrics["update"]["old_mae"]["temp"] == pytest.approx(scores["mae"], rel=1e-5)
    assert new.metrics["validation"]["count"] == scores["count"]


def test_the_new_run_is_linked_to_the_old_one(old, new):
    (run,) = runs_of(new.run_folder)
    assert run.data.tags["updated_from_run"] == old.metrics["mlflow_run_id"]
    assert run.data.metrics["validation/old_model/mae"] == new.metrics["update"]["old_mae"]["temp"]


def test_a_run_that_was_opened_in_python_is_linked_too(old):
    assert open_parent(stforecast.load(old.run_folder), None).run_id == old.metrics["mlflow_run_id"]


@pytest.mark.parametrize("first", [0, LEARNT - 5 * DAY - 7, LEARNT])
def test_two_updates_count_each_reading_once_whatever_is_at_hand(old, first):
    between = update(old, rows(first, LEARNT + 8 * DAY))
    model = update(between, rows(first + 8 * DAY * bool(first)))
    usual, by_hour = model.features.nodes.usual, VALUES[:GIVEN].reshape(-1, DAY, len(TABLE))
    assert (usual.counts == len(by_hour)).all()
    means = model.features.scaler.restore(usual.table[:, 0, :, :, None])[..., 0, 0]
    assert means == pytest.approx(by_hour.mean(axis=0), abs=0.03)
    added = model.features.nodes.moments.sums - old.features.nodes.moments.sums
    assert added[:, 0] == pytest.approx(VALUES[LEARNT:GIVEN].sum(axis=0))


def test_the_old_weights_are_kept_where_training_does_harm(old):
    model = update(old, rows(), ON_CPU | {"train.learning_rate": 3})
    assert model.metrics["update"]["kept_old_weights"]
    assert torch.equal(weights_of(model), weights_of(old))
    assert model.features.nodes.usual.counts.sum() == GIVEN * len(TABLE)


def test_the_validation_period_does_not_reach_the_weights_that_are_scored_on_it(old):
    other = VALUES.copy()
    other[GIVEN - (GIVEN - LEARNT) // 4 :] += 5
    settings = BRIEF | {"train.validations": 1}
    losses = [update(old, rows(values=own), settings).metrics["history"][0] for own in (VALUES, other)]
    assert losses[0]["train/loss"] == losses[1]["train/loss"]
    assert losses[0]["val/loss"] != losses[1]["val/loss"]


def test_a_stopped_update_ends_as_an_unbroken_one_and_only_from_the_same_model(old, new, tmp_path, monkeypatch):
    forward, steps = DirectHead.forward, []

    def stopping(head, *given):
        steps.extend([1] * head.training)
        if head.training and len(steps) == 7:
            os.kill(os.getpid(), signal.SIGTERM)
        return forward(head, *given)

    monkeypatch.setattr(DirectHead, "forward", stopping)
    with pytest.raises(SystemExit):
        update(old, rows(), ON_CPU, out=tmp_path)
    other = stforecast.load(old.run_folder)
    other.network.head.changes.bias.data += 1
    with pytest.raises(InputError, match="has changed, in the old model"):
        update(other, rows(), ON_CPU, out=tmp_path, resume=True)
    with pytest.raises(InputError, match="cannot be resumed"):
        stforecast.train(rows(), nodes=TABLE, config=tmp_path / "config.yaml", out=tmp_path, resume=True)
    for _ in ("unfinished", "finished"):
        resumed = update(old, rows(), ON_CPU, out=tmp_path, resume=True)
        assert resumed.predict(rows()).equals(new.predict(rows()))
        assert resumed.metrics["update"]["old_mae"] == new.metrics["update"]["old_mae"]


def test_two_processes_update_as_one_does():
    old = quick_train(rows(0, LEARNT), SPLIT | {"train.steps": 2, "model.dropout": 0}, **JOB)
    one, two = (weights_of(update(old, rows(LEARNT - DAY), devices=count)) for count in (1, 2))
    assert (two - one).norm() < 0.02 * (one - weights_of(old)).norm()


def test_a_new_sensor_is_taken_in_and_one_of_a_few_hours_stays_new(old, caplog):
    late = 3 * temperature([5, 15], seed=1) + 500
    late[: LEARNT + 2 * DAY, 0] = late[: GIVEN - 5, 1] = np.nan
    values, nodes = np.hstack([VALUES, late]), [*TABLE.node, "G", "H"]
    table = pd.concat([TABLE, pd.DataFrame({"node": ["G", "H"], "x": [5.0, 15], "y": 5.0})])
    model = stforecast.load(update(old, rows(LEARNT - DAY, GIVEN, values, nodes), ON_CPU, nodes=table).run_folder)
    assert "Still new" in caplog.text and model.schema.nodes == tuple(nodes[:-1]) and model.schema.trained_nodes is None
    forecasts = later_scores(model, rows(0, STEPS, values, nodes), mean=True).forecasts
    assert set(forecasts[forecasts.status == "new"].node) == {"H"}
    errors = (forecasts.forecast - forecasts.observed).abs().groupby(forecasts.node).mean()
    assert errors["G"] < 1.15 * 3 * errors["B"]


def test_a_moved_sensor_forgets_its_old_place_in_later_updates_too(old):
    values, moved = VALUES.copy(), TABLE.assign(x=[35, *TABLE.x[1:]])
    values[LEARNT:, 0] = temperature([35], seed=2)[LEARNT:, 0]
    between = update(old, rows(0, LEARNT + 8 * DAY, values), nodes=moved)
    model = update(between.run_folder, rows(values=values), nodes=moved)
    means = model.features.scaler.restore(model.features.nodes.usual.table[:, 0, :, :, None]).mean(axis=0).ravel()
    assert means[0] - means[2] == pytest.approx(0.2 * (35 - 20), abs=0.4)
    assert "new" not in set(later_scores(model, rows(0, STEPS, values), nodes=moved).forecasts.status)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (rows(0, LEARNT), {}, "nothing new.* has learnt up to 2024-03-20T23:00"),
        (rows(0, 100), {}, "nothing new"),
        (rows(0, LEARNT + 8), {}, r"needs 9 steps \(9h\) .* There are 8 and 480"),
        (rows(LEARNT, LEARNT + 15), {}, "and 12 before them. There are 15 and 0"),
        (rows(LEARNT, values=VALUES + 273.15), {}, r"'temp' are about 29\d.*Convert them"),
        (rows(), {"settings": {"model.hidden": 64}}, "model.hidden is fixed"),
        (rows(), {"settings": {"train.stepz": 4}}, "train.steps"),
    ],
)
def test_what_cannot_be_done_is_refused_and_leaves_no_folder(old, tmp_path, data, options, message):
    with pytest.raises(InputError, match=message):
        stforecast.update(old, data, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("inside", ["", "model/next"])
def test_the_old_folder_is_no_place_for_the_new_run(old, inside):
    with pytest.raises(InputError, match="the old model's folder"):
        update(old.run_folder / "model", rows(), out=old.run_folder / inside, resume=True)


def test_three_horizons_are_enough_and_leave_the_bands_much_as_they_were(old):
    model = update(old, rows(LEARNT - 12, LEARNT + 9), ON_CPU)
    assert model.schema.seen_steps == LEARNT + 9
    assert model.calibration.by_lead == pytest.approx(old.calibration.by_lead, rel=0.3)


def test_the_command_tells_of_a_gap_and_its_report_has_the_runs_own_times(old, run):
    rows(LEARNT + 3 * DAY).to_csv("later.csv", index=False)
    status, printed, notices = run("update", old.run_folder, "later.csv", "--out", "new", "--set", "train.steps=4")
    assert status == 0, notices
    assert "the readings start 73h after the model's last" in notices
    assert "from 2024-03-24T00:00:00 to 2024-04-05T23:00:00" in printed
    assert f"was {json.loads(Path('new/metrics.json').read_text())['update']['old_mae']['temp']:.4g} with" in printed
    page = stforecast.report("new").read_text("utf-8")
    assert "2024-04-05 23:00" in page and "2024-03-01 00:00" not in page


def test_an_alias_leads_to_the_run_of_its_version(old):
    client = MlflowClient()
    client.create_registered_model("updated")
    logged = client.get_run(old.metrics["mlflow_run_id"]).outputs.model_outputs[0].model_id
    client.set_registered_model_alias(
        "updated", "live", client.create_model_version("updated", f"models:/{logged}").version
    )
    about = update("models:/updated@live", rows()).metrics["update"]
    assert (about["updated_from"], about["updated_from_run"]) == ("models:/updated@live", old.metrics["mlflow_run_id"])


def test_without_times_the_learnt_steps_are_known_by_their_readings():
    old = quick_train(rows(0, LEARNT), SPLIT | {"data.dated": False, "train.steps": 2}, **JOB)
    model = update(update(old, rows(LEARNT - 50, LEARNT + 100)), rows(LEARNT + 100))
    assert model.schema.seen_steps == GIVEN
    assert model.features.nodes.usual.counts.sum() == GIVEN * len(TABLE)
    with pytest.raises(InputError, match="nothing new"):
        update(model, rows(LEARNT, GIVEN - 7))


def test_without_times_the_learnt_steps_of_a_total_are_known_too():
    totals, settings = VALUES.cumsum(axis=0), SPLIT | {"data.dated": False, "data.totals": ["temp"], "train.steps": 2}
    old = quick_train(rows(0, LEARNT, totals), settings, **JOB)
    assert update(old, rows(values=totals)).schema.seen_steps == GIVEN


def test_without_times_the_steps_learnt_before_a_new_sensor_are_still_known():
    old = quick_train(rows(0, LEARNT), SPLIT | {"data.dated": False, "train.steps": 2}, **JOB)
    values, nodes = np.hstack([VALUES, temperature([5], seed=1)]), [*TABLE.node, "G"]
    values[:LEARNT, -1] = np.nan
    between = update(old, rows(LEARNT, LEARNT + 100, values, nodes))
    assert between.schema.nodes == tuple(nodes)
    assert update(between, rows(0, GIVEN, values, nodes)).schema.seen_steps == GIVEN


def test_an_ensemble_of_totals_goes_on_from_the_latest_total():
    totals = 1e7 + VALUES.cumsum(axis=0)
    settings = SPLIT | {"data.totals": ["temp"], "model.members": 2, "train.steps": 2}
    model = update(quick_train(rows(0, LEARNT, totals), settings, **JOB), rows(LEARNT - DAY, GIVEN, totals))
    assert model.predict(rows(values=totals)).temp.values == pytest.approx(totals[GIVEN : GIVEN + 3], abs=15)
    assert model.metrics["update"]["old_mae"]["temp"] < 15


def test_a_grid_stays_one():
    axes = {"time": rows(0, STEPS).time.unique(), "latitude": [51.0, 50], "longitude": [3.0, 4, 5]}
    field = xr.Dataset({"t": (list(axes), VALUES.reshape(-1, 2, 3))}, axes)
    old = quick_train(field.isel(time=slice(LEARNT)), SPLIT | {"train.steps": 2}, **JOB)
    model = update(old, field.isel(time=slice(LEARNT, GIVEN)), BRIEF | {"split.test": 0.25})
    assert model.schema.seen_steps == GIVEN - (GIVEN - LEARNT) // 4
    assert model.predict(field).t.shape == (3, 2, 3)
    start = axes["time"][model.schema.seen_steps - 1]
    scores = stforecast.backtest(model, field.isel(time=slice(LEARNT, GIVEN)), start=start).scores
    assert model.metrics["test"]["mae"] == pytest.approx(scores["t"]["model"]["mae"], rel=1e-5)


class Mine(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.mix = torch.nn.Linear(spec.in_channels, spec.hidden)

    def forward(self, x):
        return self.mix(x[:, -1])


def test_an_own_backbone_is_asked_for_and_trained():
    old = quick_train(rows(0, LEARNT), SPLIT | {"train.steps": 10}, model=Mine, **JOB)
    with pytest.raises(InputError, match="--backbone"):
        update(old.run_folder, rows())
    model = update(old.run_folder, rows(), ON_CPU, backbone=Mine)
    assert not torch.equal(model.network.backbones[0].mix.weight, old.network.backbones[0].mix.weight)


@pytest.mark.parametrize("with_old", [True, False])
def test_a_model_of_format_1_keeps_its_scale_and_gains_chances(tmp_path, with_old):
    shutil.unpack_archive(STORED / "runs-of-format-1.tar.xz", tmp_path, filter="data")
    old, readings = stforecast.load(tmp_path / "run"), pd.read_parquet(tmp_path / "readings.parquet")
    with pytest.raises(InputError, match="stforecast update"):
        old.predict(readings, above=[0])
    given = readings if with_old else readings[readings.time > old.schema.learnt_until]
    metrics, model = update(tmp_path / "run", given, out=tmp_path / "new").metrics, stforecast.load(tmp_path / "new")
    before, after = old.features.nodes, model.features.nodes
    assert np.array_equal(after.centre, before.centre) and np.array_equal(after.scale, before.scale)
    assert after.moments.counts.sum() == readings.x.count() * with_old
    chances = model.predict(readings, above=[-1e6, 1e6])
    assert (chances["x_p_above_-1000000.0"] > 0.99).all() and (chances["x_p_above_1000000.0"] < 0.01).all()
    assert metrics["validation"]["mae"] < 1.1 * metrics["update"]["old_mae"]["x"]


@pytest.mark.parametrize("number", [1, 2])
def test_seasons_angles_and_future_inputs_go_through_an_update_with_a_few_readings(number):
    folder = STORED / f"format-{number}"
    old, fresh = stforecast.load(folder / "model"), folder / "fresh.csv"
    model = update(folder / "model", fresh)
    assert model.schema.learnt_until > "2023-04-28"  # the last two rows hold only the price
    assert model.features.nodes.usual.seasons == pytest.approx(old.features.nodes.usual.seasons, abs=0.3)
    before, after = (own.predict(fresh) for own in (old, model))
    assert abs(after.temp - before.temp).mean() < 1  # of a standard deviation of 8
    assert abs((after.wind_direction - before.wind_direction + 180) % 360 - 180).mean() < 10


def test_readings_in_a_local_store_give_the_statistics_that_they_give_in_memory(old, tmp_path, monkeypatch):
    rows(LEARNT - 5 * DAY).to_parquet(file := tmp_path / "later.parquet")
    loaded = update(old, file).features.nodes
    monkeypatch.setenv("STFORECAST_STORES", str(tmp_path / "stores"))
    monkeypatch.setattr("stforecast.features.scaling.MOST_LOADED_TARGETS", 0)
    stored = update(old, file, BRIEF | {"data.store_above": 0}).features.nodes
    assert any(tmp_path.glob("stores/*"))
    assert stored.usual.table == pytest.approx(loaded.usual.table, abs=1e-4)
    assert stored.moments.sums == pytest.approx(loaded.moments.sums)
