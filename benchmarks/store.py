"""Prepare, train and forecast from data larger than memory. Each stage runs in a fresh process.

python benchmarks/store.py zarr|wide|long [--nodes N] [--steps N] [--folder KEPT] [--stages NAME...]
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from memory import peak_bytes

NODES, STEPS = 8_600, 525_888  # LargeST: five years of California's detectors, every five minutes
WEEK = 2016
TRAINING = {"train.steps": 20, "train.validations": 1, "split.scored": 16, "forecast.horizon": "1h"}


class Source(NamedTuple):
    form: str  # a Zarr store, or a folder of Parquet files of four weeks each, wide or long
    nodes: int
    steps: int

    @property
    def path(self) -> str:
        return "flow.zarr" if self.form == "zarr" else "flow"

    def times(self) -> pd.DatetimeIndex:
        return pd.date_range("2017-01-01", periods=self.steps, freq="5min", name="time")

    def job(self, **settings: Any) -> dict[str, Any]:
        return {"data.files": self.path, "data.nodes": "places.csv", "data.targets": "flow", **TRAINING, **settings}


def flows(times: pd.DatetimeIndex, nodes: int) -> np.ndarray:
    """Whole vehicles, with rush hours, weekends and seasons. Each week 10 % of the sensors fail, and 2 % freeze."""
    random, hours = np.random.default_rng(times[0].value), times.hour + times.minute / 60
    rush = np.exp(-np.square(hours - 8) / 3) + np.exp(-np.square(hours - 17) / 5)
    usual = 0.1 + np.sin(hours / 24 * np.pi) ** 2 * 0.5 + 0.4 * rush * (times.day_of_week < 5)
    usual = np.asarray(usual * (1 + 0.1 * np.sin(times.day_of_year / 58.13)), np.float32)
    values = np.outer(usual, np.random.default_rng(0).uniform(100, 500, nodes).astype(np.float32))
    values *= 1 + 0.05 * random.standard_normal((len(times) // 24 + 1, nodes), np.float32).repeat(24, 0)[: len(times)]
    values = np.rint(values) + random.integers(0, 16, values.shape, np.int8)
    for share, is_frozen in ((0.1, False), (0.02, True)):
        for node in random.integers(0, nodes, int(share * nodes * len(times) / WEEK)):
            start, length = random.integers(len(times)), random.integers(30, 600)
            values[start : start + length, node] = values[start, node] if is_frozen else np.nan
    return values


def write(source: Source) -> None:
    from stforecast.data.progress import in_threads

    ids = pd.Index(np.random.default_rng(0).choice(900_000, source.nodes, replace=False) + 300_000, name="sensor")
    places = np.random.default_rng(0).uniform((33, -122), (39, -117), (source.nodes, 2))
    pd.DataFrame(places, ids, ["lat", "lon"]).to_csv("places.csv")
    length, times = WEEK * (1 if source.form == "zarr" else 4), source.times()
    Path(source.path).mkdir()
    periods = [times[start : start + length] for start in range(0, source.steps, length)]
    for own, values in zip(periods, in_threads("Writing", partial(flows, nodes=source.nodes), periods), strict=True):
        table = pd.DataFrame(values, own, ids, copy=False)
        if source.form == "zarr":
            first = {"mode": "w", "encoding": {"flow": {"chunks": (WEEK, source.nodes)}}}
            options = {"append_dim": "time"} if own[0] > times[0] else first
            xr.DataArray(table, name="flow").to_zarr(source.path, consolidated=False, **options)
        else:
            table = table.stack().dropna().rename("flow").reset_index() if source.form == "long" else table
            table.to_parquet(Path(source.path, f"{own[0]:%Y-%m-%d}.parquet"))


def plain_pass(source: Source) -> str:
    """Each sensor's mean, chunk by chunk or file by file."""
    started = _clocks()
    if source.form == "zarr":
        flow = xr.open_zarr(source.path, chunks=None, consolidated=False).flow
        for start in range(0, source.steps, WEEK):
            flow[start : start + WEEK].mean("time")
    for file in Path(source.path).glob("*.parquet"):
        table = pd.read_parquet(file)
        table.groupby("sensor").flow.mean() if source.form == "long" else xr.DataArray(table).mean("time")
    return _since(started)


def prepare(source: Source, is_first: bool = True) -> str:
    """All that `train` does before its first step."""
    from stforecast.config.overrides import resolve
    from stforecast.workflows.job import Job
    from stforecast.workflows.training_run import _prepare

    if is_first:
        shutil.rmtree("stores", ignore_errors=True)
    started = _clocks()
    _prepare(Job(resolve(None, source.job())), closing=True)
    size = sum(file.stat().st_size for file in Path("stores").rglob("*") if file.is_file())
    return f"{_since(started)}, with a local store of {size / 1e9:.1f} GB"


def prepare_again(source: Source) -> str:
    return prepare(source, is_first=False)


def train(source: Source) -> str:
    """The whole of `train`, with its closing steps, its scores and its report."""
    import stforecast

    shutil.rmtree("run", ignore_errors=True)
    os.environ.pop("STFORECAST_REPORT", None)
    started = _clocks()
    stforecast.train(out="run", settings=source.job())
    return _since(started)


def steps(source: Source) -> str:
    """Training steps from the store, and from its last eight weeks in memory. They take turns, five steps each."""
    import torch

    from stforecast.config.overrides import resolve
    from stforecast.features.dataset import WindowDataset
    from stforecast.features.windows import Windows
    from stforecast.inference.assembly import sizes_of
    from stforecast.training.optimizers import build_optimizer
    from stforecast.training.sampler import WindowSampler
    from stforecast.training.task import ForecastTask
    from stforecast.workflows.job import Job
    from stforecast.workflows.training_run import _prepare

    settings = resolve(None, source.job())
    (stored, _), network = _prepare(Job(settings), closing=False)
    windows, splits = stored.dataset.windows, stored.dataset.splits
    schema, features, end = windows.schema, windows.features, range(len(windows.panel))[-8 * WEEK :]
    splits = splits._replace(train=range(len(end) - 200), validation=range(len(end) - 200, len(end)), test=range(0))
    loaded = WindowSampler(
        WindowDataset.of(Windows(windows.panel.period(end).loaded(), schema, features), splits), settings
    )
    loaded.to(torch.device("cpu"))
    task = ForecastTask(network, sizes_of(schema, features), schema.quantiles, 1).train()
    turns = max(3, 8000 // source.nodes)
    optimizer, seconds = build_optimizer(task, settings.train, bf16=False), np.zeros((2, turns, 6))
    for turn, sampler, step in np.ndindex(turns, 2, 6):
        started = time.perf_counter()
        optimizer.zero_grad()
        task.step((stored, loaded)[sampler].training(6 * turn + step, 1, slice(None))).loss.backward()
        optimizer.step()
        seconds[sampler, turn, step] = time.perf_counter() - started
    ours, theirs = seconds[..., 1:].mean(axis=(1, 2))  # the first of a turn overlaps with the other's prefetching
    return f"{ours:.3f} s a step from the store, {theirs:.3f} s from memory ({ours / theirs:.2f}×)"


def predict(source: Source) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "stforecast", "predict", "run", source.path, "--out", "forecast.parquet"]
    subprocess.run(command, check=True, capture_output=True)
    return f"{time.perf_counter() - started:.1f} s for the whole command"


STAGES: dict[str, Callable[[Source], str]] = {
    own.__name__: own for own in (plain_pass, prepare, prepare_again, train, steps, predict)
}


def measure(source: Source, stages: list[str] | None = None) -> None:
    """Run the stages in the current folder. The source is written first, unless it is there."""
    os.environ["STFORECAST_STORES"] = str(Path("stores").absolute())
    if not Path(source.path).exists():
        write(source)
    print(f"{source.form}, {source.nodes:,} nodes × {source.steps:,} steps")
    for name in STAGES if stages is None else stages:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(f"  {name}: {process.submit(_with_peak, name, source).result()}", flush=True)


def measure_all() -> None:
    for source in (
        Source("zarr", NODES, STEPS),
        Source("wide", NODES // 10, STEPS),
        Source("wide", NODES, STEPS // 10),
    ):
        with TemporaryDirectory(dir=".") as folder, chdir(folder):
            measure(source)


def compare_errors() -> None:
    """The sample's test error from memory, and from a store that is fitted from blocks and samples as if large."""
    import stforecast

    os.environ["STFORECAST_STORES"] = str(Path("stores").absolute())
    with (
        patch("stforecast.features.scaling.MOST_LOADED_TARGETS", 0),
        patch("stforecast.data.store.panel.SAMPLED_CELLS", 100_000),
    ):
        for name, above in (("memory", 10**9), ("a store", 0)):
            settings = {"data.store_above": above, "model.members": 1, "train.steps": 400}
            models = [stforecast.train(seed=seed, settings=settings) for seed in range(3)]
            errors, usual = [f"{own.metrics['test']['mae']:.4f}" for own in models], models[0].metrics["baselines"]
            print(f"Test MAE from {name}: {', '.join(errors)}; of the usual mean: {usual['seasonal']['mae']:.4f}")


def _with_peak(name: str, source: Source) -> str:
    return STAGES[name](source) + f", peak {peak_bytes() / 1e9:.2f} GB" * (name not in ("steps", "predict"))


def _clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def _since(started: np.ndarray) -> str:
    return "{:.1f} s ({:.1f} s of CPU)".format(*_clocks() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["zarr", "wide", "long"])
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--folder", type=Path, help="keeps the source for another call")
    parser.add_argument("--stages", nargs="*", choices=list(STAGES))
    arguments = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with TemporaryDirectory() as scratch:
        (folder := arguments.folder or Path(scratch)).mkdir(exist_ok=True)
        with chdir(folder):
            measure(Source(arguments.form, arguments.nodes, arguments.steps), arguments.stages)


if __name__ == "__main__":
    main()
