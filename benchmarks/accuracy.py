"""Score the default model beside its rivals, or take its additions away one at a time.

python benchmarks/accuracy.py [TASK...] [--seeds 3] [--rivals lightgbm,chronos-2] [--ablation] [--jobs 2]

A task is one of the public sets los-loop, pemsd7m and cities, which are the default, or a folder. A folder holds a file
readings.*, perhaps nodes.* and edges.*, and a task.json like {"target": "speed", "horizon": "1h", "stride": 1}.

The last 20 % of the clock is forecast from rolling origins, and every reading is scored, frozen or not.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import stforecast
from stforecast.config.comparison import plan_comparison
from stforecast.config.overrides import resolve
from stforecast.data.sensor_data import read_sources
from stforecast.errors import InputError
from stforecast.evaluation.scores import Scores
from stforecast.features.windows import Windows

SETS = {
    "los-loop": {"target": "speed", "horizon": "1h"},
    "pemsd7m": {"target": "speed", "horizon": "1h", "stride": 5},
    "cities": {"target": "temperature", "horizon": "24h"},
}
GIVEN_SHARE = 0.8
COMMON = {"split.count_gaps": True, "data.static": []}
BRIEF = {"train.steps": 400, "model.members": 1}
ABLATIONS: dict[str, dict[str, Any]] = {
    "Nothing": {},
    "The graph and the leaders": {"graph.kind": "none"},
    "The leaders": {"model.leaders": 0},
    "The usual values": {"model.usual": False},
    "Adaptation and augmentation": {"model.adaptive": False},
    "The closing steps": {"train.closing_share": 0},
    "Muon": {"train.optimizer": "adamw"},
    "The moving average": {"train.average_weights": False},
    "Dropout": {"model.dropout": 0},
    "The median's weight": {"train.median_weight": 1},
    "The whole embedding": {"model.embedding": "plain"},
}


class Task(NamedTuple):
    name: str
    settings: dict[str, Any]
    origins: np.ndarray  # every stride-th that has a reading of the target


class RivalScore(NamedTuple):
    mae: float
    origins: np.ndarray
    is_sampled: bool
    seconds: float
    forecast_seconds: float


def load_task(name: str, config: str | None) -> Task:
    if (about := Path(name, "task.json")).is_file():
        terms, parts = json.loads(about.read_bytes()), {"files": "readings", "nodes": "nodes", "edges": "edges"}
        files = {f"data.{key}": str(file) for key, stem in parts.items() for file in Path(name).glob(f"{stem}.*")}
    else:
        terms, files = SETS.get(name, {}), {"data.files": f"public:{name}"}
    if not ("data.files" in files and terms.keys() >= {"target", "horizon"}):
        raise InputError(f"{name}: name one of {', '.join(SETS)}, or a folder with readings and a task.json (--help).")
    settings = COMMON | files | {"data.targets": [terms["target"]], "forecast.horizon": terms["horizon"]}
    panel = read_sources(resolve(Path(config) if config else None, settings)).panel
    given = int(GIVEN_SHARE * len(panel))
    origins = np.arange(given - 1, len(panel), terms.get("stride", 1))
    has_reading = panel.has_readings(panel.targets_named([terms["target"]]))
    return Task(
        Path(name).resolve().name, settings | {"split.test": 1 - given / len(panel)}, origins[has_reading[origins]]
    )


@contextmanager
def scratch_run() -> Iterator[Path]:
    """A folder for a run, and an MLflow store, which both go afterwards."""
    with TemporaryDirectory() as folder:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path(folder, 'mlflow.db')}"
        yield Path(folder, "run")


def score(config: str | None, task: Task, settings: dict[str, Any], samples: list[np.ndarray]) -> list[float]:
    """MAE, coverage, width, pinball loss, the seconds of training, and the MAE on each sample of origins."""
    with scratch_run() as out:
        started = time.perf_counter()
        model = stforecast.train(config=config, settings=task.settings | settings, out=out)
        seconds = time.perf_counter() - started
    panel, schema = model.read(task.settings["data.files"]), model.schema
    windows, summaries = Windows(panel, schema, model.features), []
    for origins in (task.origins, *samples):
        scores = Scores(schema.horizon, schema.targets, schema.quantiles, angles=schema.reading.angles or ())
        for forecast in model.forecast(windows, origins[origins + schema.horizon < len(panel)]):
            truth = windows.decoder.scorable(panel.read(forecast.steps)[..., :1], forecast.steps)
            scores.add(forecast.values, truth)
        summaries.append(scores.summary(schema.targets[0]))
    own, *sampled = summaries
    return [*(own[key] for key in ("mae", "coverage", "width", "pinball")), seconds, *(part["mae"] for part in sampled)]


def score_rivals(config: str | None, task: Task, rivals: list[str], origins: int | None) -> dict[str, RivalScore]:
    """Each rival's score on the task's origins or, for a slow one, on its sample of the test period."""
    with scratch_run() as out:
        settings = task.settings | {"data.mask_frozen": False}
        comparison = stforecast.compare(models=rivals, origins=origins, config=config, settings=settings, out=out)
    for name, failure in comparison.failures.items():
        print(f"{task.name}: {name} failed. {failure}", file=sys.stderr)
    results = {}
    for name, (record,) in comparison.board.runs.items():
        evidence, metrics = record.evidence, record.metrics
        is_sampled = len(evidence.origins) < metrics["period_origins"]
        kept = np.isin(evidence.origins, task.origins) | is_sampled
        mae = evidence.origin_error[kept].sum() / evidence.origin_weight[kept].sum()
        costs = metrics["seconds"], metrics["forecast_seconds"]
        results[name] = RivalScore(mae, evidence.origins[kept], is_sampled, *costs)
    return results


def installed(rivals: str) -> Iterator[str]:
    for name in filter(None, rivals.split(",")):
        try:
            yield from (rival.label for rival in plan_comparison(resolve(None), [name], 1).rivals)
        except InputError as error:
            print(f"Left out: {error}", file=sys.stderr)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join('–' if cell == 'nan' else cell for cell in cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def ablate(processes: ProcessPoolExecutor, tasks: list[Task], config: str | None) -> None:
    rows = {
        row: [processes.submit(score, config, task, BRIEF | change, []) for task in tasks]
        for row, change in ABLATIONS.items()
    }
    print_header("Without", *(task.name for task in tasks))
    for row, runs in rows.items():
        print_row(row, *(f"{run.result()[0]:.3f}" for run in runs))


def benchmark(processes: ProcessPoolExecutor, tasks: list[Task], arguments: argparse.Namespace) -> None:
    config, names = arguments.config, list(installed(arguments.rivals))
    started = [processes.submit(score_rivals, config, task, names, arguments.origins) for task in tasks if names]
    rivals = [run.result() for run in started] or [{}] * len(tasks)
    seeds = [
        [
            processes.submit(score, config, task, {"train.seed": seed}, [rival.origins for rival in own.values()])
            for seed in range(arguments.seeds)
        ]
        for task, own in zip(tasks, rivals, strict=True)
    ]
    ours = [np.full(len(own), np.nan) for own in rivals]
    if arguments.seeds:
        print_header("Set", "MAE by seed", "Mean", "Coverage", "Width", "Pinball", "Seconds")
        for task, runs, on_samples in zip(tasks, seeds, ours, strict=True):
            results = np.array([run.result() for run in runs])
            mae, coverage, width, pinball, seconds, *on_samples[:] = results.mean(axis=0)
            by_seed = ", ".join(f"{error:.3f}" for error in results[:, 0])
            print_row(
                task.name, by_seed, f"{mae:.3f}", f"{coverage:.1%}", f"{width:.2f}", f"{pinball:.3f}", f"{seconds:.0f}"
            )
    if names:
        print_header("Set", "Rival", "Origins", "MAE", "Ours on those", "Seconds to fit", "Seconds a forecast")
        for task, own, on_samples in zip(tasks, rivals, ours, strict=True):
            for (name, rival), mae in zip(own.items(), on_samples, strict=True):
                origins = f"{len(rival.origins)}{', sampled' * rival.is_sampled}"
                costs = f"{rival.seconds:.0f}", f"{rival.forecast_seconds:.2g}"
                print_row(task.name, name, origins, f"{rival.mae:.3f}", f"{mae:.3f}", *costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(SETS), metavar="TASK")
    parser.add_argument("--seeds", type=int, default=3, help="of the default model; with 0, only the rivals run")
    parser.add_argument("--rivals", default="lightgbm,chronos-2", help="with commas, or empty for none")
    parser.add_argument("--origins", type=int, help="how many Chronos is run on")
    parser.add_argument("--ablation", action="store_true", help=f"with one seed and {BRIEF}")
    parser.add_argument("--config")
    parser.add_argument("--jobs", type=int, default=1, help="trainings side by side, each on one core")
    arguments = parser.parse_args()
    os.environ |= {"STFORECAST_REPORT": "0"} | ({"OMP_NUM_THREADS": "1"} if arguments.jobs > 1 else {})
    try:
        tasks = [load_task(name, arguments.config) for name in arguments.tasks]
    except InputError as error:
        parser.error(str(error))
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as processes:
        if arguments.ablation:
            ablate(processes, tasks, arguments.config)
        else:
            benchmark(processes, tasks, arguments)


if __name__ == "__main__":
    main()
