"""Time what users call, on synthetic detectors. Run these in an empty folder."""

import operator
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import xarray as xr
from reading import speeds
from timing import Work, race
from torch.optim.optimizer import register_optimizer_step_post_hook

import stforecast
from stforecast.config.model_names import MODELS
from stforecast.data.named.freeway import simulate_freeway
from stforecast.inference.writers import write_forecasts
from stforecast.models.baselines import BASELINES
from stforecast.training.task import ForecastTask
from stforecast.workflows.backtest import Backtest

DETECTORS = 207
UNTRAINED = {"train.steps": 1}  # the weights make no difference to the time


def command(*arguments: str, status: int = 0, **environment: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "stforecast", *arguments], capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode != status:
        sys.exit(done.stderr)


def time_forecasting() -> None:
    readings, edges = simulate_freeway(DETECTORS, days=14)
    model = stforecast.train(readings, edges=edges, horizon="1h", out="run", settings=UNTRAINED)
    latest = readings.tail(DETECTORS * model.schema.history)
    for name, table, rounds in (("an hour", latest, 30), ("two days", readings.tail(DETECTORS * 576), 5)):
        table.to_csv("latest.csv", index=False)
        race(f"predict from {name} of {DETECTORS} detectors", {"warm call": partial(model.predict, table)}, rounds)
        race("The same", {"whole command": partial(command, "predict", "run", "latest.csv")}, rounds=3)
    race("--help", {"whole command": partial(command, "--help")})
    race("A mistyped setting", {"whole command": partial(command, "train", "--set", "model.hiden=8", status=2)})


def time_growth() -> None:
    """Each call on a small input, and on ten times the readings."""
    for detectors in (20, 200):
        readings, edges = simulate_freeway(detectors, days=7)
        readings.to_csv("all.csv", index=False)
        folder = str(stforecast.train(readings, edges=edges, settings=UNTRAINED).run_folder)
        calls = (
            {"inspect": partial(stforecast.inspect, "all.csv")},
            {"backtest": partial(stforecast.backtest, folder, "all.csv")},
        )
        for call in calls:
            race(f"{detectors} detectors in Python", call, rounds=2)
        race(f"{detectors} detectors", {"inspect": partial(command, "inspect", "all.csv")}, rounds=1)
        model = stforecast.load(folder)
        forecasts = list(Backtest(model, model.read("all.csv"), None, 1).forecasts())
        for form in ("csv", "parquet", "nc", "zarr"):
            write = partial(write_forecasts, forecasts, Path(f"{detectors}.{form}"), True)
            race(f"{detectors} detectors in Python", {f"writing .{form}": write}, rounds=2)
            backtest = partial(command, "backtest", folder, "all.csv", "--out", f"{detectors}.{form}")
            race(f"{detectors} detectors", {f"backtest to .{form}": backtest}, rounds=1)


def step_times(settings: dict[str, Any], data: Any, edges: Any = None) -> tuple[float, float]:
    """The median seconds from a step's forward pass to its update, and from there to the next forward pass."""
    starts: list[float] = []
    ends: dict[int, float] = {}
    step = ForecastTask.step

    def noting(task: ForecastTask, batch: Any) -> Any:
        starts.append(time.perf_counter())
        return step(task, batch)

    hook = register_optimizer_step_post_hook(lambda *_: ends.update({len(starts) - 1: time.perf_counter()}))
    with patch.object(ForecastTask, "step", noting), hook:
        stforecast.train(data, edges=edges, horizon="1h", settings=settings)
    times = [(end - starts[at], starts[at + 1] - end) for at, end in ends.items() if at + 1 in ends]
    return tuple(np.median(times, axis=0))


def time_overhead() -> None:
    inside, outside = step_times({"train.steps": 100}, *simulate_freeway(DETECTORS, days=14))
    print(
        f"A training step: {1000 * (inside + outside):.1f} ms, {outside / (inside + outside):.1%} outside the network"
    )


def _write_grid(nodes: int) -> str:
    """Detectors laid out as a grid, which every model can take."""
    table = speeds(576, nodes)
    values = table.to_numpy().reshape(len(table), 20, -1)
    axes = {"time": table.index.to_numpy(), "y": np.arange(20.0), "x": np.arange(values.shape[2], dtype=float)}
    xr.DataArray(values, axes, name="speed").to_netcdf(path := f"grid-{nodes}.nc")
    return path


def time_models() -> None:
    brief = {"train.steps": 6, "train.batch_size": 8, "train.closing_share": 0, "split.test": 0, "split.val": 0.04}
    flags = [f"--set={key}={value}" for key, value in brief.items()]
    for nodes in (200, 2000):
        path = _write_grid(nodes)
        for name in (name for name in MODELS if name not in BASELINES):
            step = sum(step_times(brief | {"model.name": name}, path))
            train = partial(command, "train", path, "--horizon=1h", f"--model={name}", *flags)
            race(f"{name}, {nodes:,} nodes: a step {1000 * step:.0f} ms", {"the command for 6 steps": train}, rounds=1)


def _step_seconds(devices: int, batch: int) -> float:
    settings = {"train.steps": 40, "train.batch_size": batch, "train.devices": devices, "train.device": "cpu"}
    settings |= {"split.test": 0, "train.validations": 1, "train.closing_share": 0}
    return sum(step_times(settings, *simulate_freeway(DETECTORS, days=7)))


def time_processes() -> None:
    """Single-threaded. Two trainings side by side show the most that this machine's cores could give."""
    with patch.dict(os.environ, OMP_NUM_THREADS="1"), ProcessPoolExecutor(2, get_context("spawn")) as processes:
        for batch in (16, 64, 256):
            one, two = (processes.submit(_step_seconds, devices, batch).result() for devices in (1, 2))
            apart = max(processes.map(_step_seconds, (1, 1), (batch, batch)))
            print(
                f"A step of {batch} windows: one process {1000 * one:.0f} ms, two {1000 * two:.0f} ms "
                f"({one / two:.2f}×). Two separate trainings give {2 * one / apart:.2f}×"
            )


def time_fixed_cost() -> None:
    """One step on a tiny table, with its report, and with a new MLflow store each time."""
    simulate_freeway(4, days=2)[0].to_csv("tiny.csv", index=False)

    def train() -> None:
        Path("mlflow.db").unlink(missing_ok=True)
        command("train", "tiny.csv", "--set=train.steps=1", STFORECAST_REPORT="1")

    race("train with next to no work", {"whole command": train}, rounds=3)


def time_sharing() -> None:
    """The same training alone and twice at once, as a command, and from a script that has loaded torch first."""
    simulate_freeway(DETECTORS, days=4)[0].to_parquet("shared.parquet")
    script = "import torch, stforecast; stforecast.train('shared.parquet', horizon='1h', settings={'train.steps': 300})"
    works: dict[str, Work] = {
        "The command": partial(command, "train", "shared.parquet", "--horizon=1h", "--set=train.steps=300"),
        "A script": partial(subprocess.run, [sys.executable, "-c", script], check=True, capture_output=True),
    }

    def twice(work: Work) -> None:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(operator.call, [work, work]))

    for name, work in works.items():
        race(name, {"alone": work, "two at once": partial(twice, work)}, rounds=1)
