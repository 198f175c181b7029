"""Training and forecasting from a local store give what they give from memory."""

import signal

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import QUICK, dataset_of, quick_train

import stforecast
from stforecast.config.settings import Settings
from stforecast.data.store import ingestion
from stforecast.data.store import panel as stored_panels
from stforecast.features import scaling, stored_slots
from stforecast.features.folds import OutOfFoldWindows
from stforecast.inference.deployment import Deployment
from stforecast.models.head import DirectHead
from stforecast.training.sampler import WindowSampler
from stforecast.workflows.train import run_training

STORED = {"data.store_above": 0}


def traffic(days, nodes=6):
    """Hourly readings with a daily, a weekly and a yearly cycle, noise of 1, gaps, and a frozen sensor."""
    random, times = np.random.default_rng(0), pd.date_range("2021-01-01", periods=24 * days, freq="h")
    cycles = 8 * np.sin(times.hour / 24 * 2 * np.pi) * (times.day_of_week < 5) + 4 * np.cos(times.day_of_year / 58.13)
    speed = (60 + np.asarray(cycles)[:, None] + random.normal(0, 1, (len(times), nodes))).astype(np.float32)
    speed[random.random(speed.shape) < 0.03] = speed[-300:, 2] = np.nan
    speed[200:260, 1] = speed[-40:, 3] = 61.5
    coordinates = {"time": times, "station": np.arange(nodes), "lat": ("station", 50 + random.random(nodes))}
    return xr.Dataset({"speed": (("time", "station"), speed)}, coordinates | {"lon": ("station", random.random(nodes))})


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    traffic(100).to_zarr(path := tmp_path_factory.mktemp("large") / "x.zarr", consolidated=False)
    return path


@pytest.fixture(scope="module")
def from_memory(source):
    return quick_train(source)


@pytest.fixture
def in_blocks(monkeypatch):
    """Little data is treated as if it were far too much for memory."""
    monkeypatch.setattr(scaling, "MOST_LOADED_TARGETS", 0)
    monkeypatch.setattr(stored_panels, "SAMPLED_CELLS", 5000)
    monkeypatch.setattr(stored_slots, "_CELLS_AT_ONCE", 3000)
    monkeypatch.setattr(ingestion, "_CELLS_A_BLOCK", 4000)


def test_a_store_gives_the_batches_that_memory_gives_in_any_order(source, monkeypatch):
    monkeypatch.setattr("stforecast.training.sampler.cores", lambda: 10**6)  # so that it reads ahead
    stored, loaded = (WindowSampler(dataset_of(source, own), Settings(), closing=True) for own in (STORED, {}))
    for step, rows in [(0, slice(None)), (1, slice(None)), (2, slice(1, None, 2)), (9, slice(None)), (1, slice(None))]:
        torch.testing.assert_close(
            *(own.training(step, 1, rows) for own in (stored, loaded)), equal_nan=True, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("days", [60, 800])
def test_statistics_from_blocks_are_those_from_memory(in_blocks, days):
    stored, loaded = (dataset_of(traffic(days), own).windows for own in (STORED, {}))
    assert stored.features.calendar == loaded.features.calendar
    assert (loaded.features.calendar.kinds, loaded.features.calendar.seasons) == (2, days > 365)
    ours, theirs = stored.features.nodes, loaded.features.nodes
    for pair in [*zip(ours.moments, theirs.moments, strict=True), (ours.frozen.limit, theirs.frozen.limit)]:
        np.testing.assert_allclose(*pair, rtol=1e-5)
    np.testing.assert_array_equal(stored.panel.flags[:], loaded.panel.flags)
    np.testing.assert_array_equal(ours.usual.counts, theirs.usual.counts)
    np.testing.assert_array_equal(ours.graph.edges, theirs.graph.edges)
    steps = np.arange(len(loaded.panel))
    np.testing.assert_allclose(stored.usual(steps), loaded.usual(steps), atol=1e-3)


def test_usual_values_from_a_sample_are_within_its_standard_error(in_blocks, monkeypatch):
    monkeypatch.setattr(stored_slots, "MOST_READINGS", 0)
    monkeypatch.setattr(stored_slots, "_MOST_SEASON_READINGS", 0)
    stored, loaded = (dataset_of(traffic(800), own).windows for own in (STORED, {}))
    assert stored.features.nodes.usual.counts.max() == 48
    steps = np.arange(len(loaded.panel))
    errors = (stored.usual(steps) - loaded.usual(steps))[:, 0] * loaded.features.scaler.spread
    assert np.sqrt(np.square(errors).mean()) < 1.2 / np.sqrt(48)


def test_the_usual_means_of_a_short_record_have_not_seen_their_window(in_blocks):
    stored, loaded = (dataset_of(traffic(60), own) for own in (STORED, {}))
    stop = loaded.splits.validation.stop
    ours, theirs = (OutOfFoldWindows(own, stop).batch(np.arange(30, 1000, 50)).inputs.usual for own in (stored, loaded))
    torch.testing.assert_close(ours[:, :, 0], theirs[:, :, 0], atol=1e-3, rtol=0)
    assert (ours - theirs).abs().mean() < 0.03


def test_the_closing_usual_values_take_in_the_validation_period(in_blocks):
    stored, loaded = (dataset_of(traffic(800), own) for own in (STORED, {}))
    ours, theirs = (OutOfFoldWindows(own, loaded.splits.validation.stop).usual for own in (stored, loaded))
    np.testing.assert_array_equal(ours.counts, theirs.counts)
    np.testing.assert_allclose(ours.table[:, 0], theirs.table[:, 0], atol=1e-3)
    # Each quantile rests on at most 96 readings, which are other ones.
    assert abs(ours.table - theirs.table).mean() * loaded.windows.features.scaler.spread < 1.5 / np.sqrt(96)


def test_a_model_from_a_store_scores_as_one_from_memory(source, from_memory, in_blocks):
    metrics = quick_train(source, STORED).metrics
    assert metrics["test"]["mae"] == pytest.approx(from_memory.metrics["test"]["mae"], rel=0.02)
    assert metrics["baselines"]["persistence"]["mae"] == pytest.approx(
        from_memory.metrics["baselines"]["persistence"]["mae"]
    )


def test_two_processes_read_for_themselves_and_learn_what_one_does(source):
    settings = STORED | {"model.dropout": 0, "train.steps": 6, "split.scored": 20}
    one, two = (quick_train(source, settings, devices=devices) for devices in (1, 2))
    assert two.metrics["test"]["mae"] == pytest.approx(one.metrics["test"]["mae"], rel=1e-3)


def test_a_sample_of_origins_is_scored_from_all_over_the_period():
    dataset = dataset_of(traffic(800), {"split.scored": 232})
    origins, test = dataset.origins(dataset.splits.test), dataset.splits.test
    assert np.histogram(origins, 4, (test.start, test.stop))[0].tolist() == [58] * 4
    assert len(dataset.origins(dataset.splits.train)) > 13_000


@pytest.mark.parametrize("at", [None, "2021-03-28T05:00"])
@pytest.mark.parametrize("form", ["zarr", "parquet", "with room to grow"])
def test_a_forecast_from_the_end_of_the_data_is_that_from_all_of_it(tmp_path, source, from_memory, at, form):
    expected, data = from_memory.predict(source, at), traffic(100)
    if form == "with room to grow":
        source = data.reindex(time=pd.date_range("2021-01-01", "2022-01-01", freq="h"))
    elif form == "parquet":
        for week, rows in data.speed.to_pandas().groupby(np.arange(2400) // 168):
            rows.to_parquet(tmp_path / f"part-{week}.parquet")
        with (tmp_path / "part-0.parquet").open("r+b") as file:  # which is never read
            file.write(b"PAR1" + bytes(2000))
        source = tmp_path
    xr.testing.assert_allclose(from_memory.predict(source, at, STORED), expected)
    assert len(Deployment(from_memory, STORED).read_for_one(source, at)[1]) < 1200


def test_a_backtest_from_a_store_is_that_from_memory(source, from_memory):
    stored, loaded = (stforecast.backtest(from_memory, source, stride=24, settings=own) for own in (STORED, {}))
    pd.testing.assert_frame_equal(stored.forecasts, loaded.forecasts)


def test_a_store_is_inspected_as_memory_is(source):
    stored, loaded = (stforecast.inspect(source, settings=own) for own in (STORED, {}))
    assert stored["variables"]["speed"].pop("mean") == pytest.approx(loaded["variables"]["speed"].pop("mean"))
    assert stored == loaded


def test_too_little_memory_gets_a_message(run, monkeypatch):
    monkeypatch.setattr("stforecast.workflows.inspect.read_sources", lambda *_: np.empty(2**60, np.uint8))
    status, _, told = run("inspect", "my data.csv")
    assert (status, "too little memory" in told, "data.store_above" in told) == (1, True, True)


def test_a_comparison_makes_one_store_for_all_its_trainings(source, tmp_path, monkeypatch):
    monkeypatch.setenv("STFORECAST_STORES", str(tmp_path / "stores"))
    made, write = [], ingestion.write_summaries
    monkeypatch.setattr(ingestion, "write_summaries", lambda *given: made.append(1) or write(*given))
    monkeypatch.setattr(
        "stforecast.workflows.compare.run_jobs",
        lambda jobs, *_: ((name, run_training(job) and None) for name, job in jobs.items()),
    )
    settings = QUICK | STORED | {"train.steps": 2, "split.scored": 20}
    stforecast.compare(source, models=["gcn"], seeds=2, horizon=3, out=tmp_path / "out", settings=settings)
    assert len(made) == 1 and len(list((tmp_path / "out").rglob("metrics.json"))) >= 2


def test_a_store_is_monitored_as_memory_is(source, from_memory):
    stored, loaded = (stforecast.monitor(from_memory, source, settings=own) for own in (STORED, {}))
    assert stored.alarms == loaded.alarms
    assert {"2", "3"} <= {alarm["node"] for alarm in stored.alarms}


def test_a_stopped_run_on_a_store_ends_as_an_unbroken_one(source, in_blocks, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "stforecast")
    monkeypatch.setattr("stforecast.training.sampler.cores", lambda: 10**6)  # so that it reads ahead
    unbroken, forward, steps = quick_train(source, STORED), DirectHead.forward, []

    def stopping(head, *given):
        steps.extend([1] * head.training)
        if head.training and len(steps) == 7:
            signal.raise_signal(signal.SIGTERM)
        return forward(head, *given)

    monkeypatch.setattr(DirectHead, "forward", stopping)
    with pytest.raises(SystemExit):
        quick_train(source, STORED, out=tmp_path / "run")
    caplog.clear()
    resumed = quick_train(source, STORED, out=tmp_path / "run", resume=True)
    assert "its local store is used" in caplog.text
    assert "resumed at step 7." in caplog.text
    assert resumed.predict(source).equals(unbroken.predict(source))
    assert resumed.metrics["test"] == unbroken.metrics["test"]
