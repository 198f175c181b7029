"""Score the default model on three public sets, or take its additions away one at a time.

python benchmarks/accuracy.py [--seeds 3] [--ablation] [--config configs/quick.yaml] [--jobs 2]

The last 20 % of the clock is forecast from rolling origins, and every reading is scored, frozen or not.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import stforecast
from stforecast.evaluation.scores import Scores
from stforecast.features.windows import Windows

SETS = {
    "los-loop": ("speed", "1h", 1),
    "pemsd7m": ("speed", "1h", 5),
    "cities": ("temperature", "24h", 1),
}  # and stride
COMMON = {"split.count_gaps": True, "data.static": []}
BRIEF = {"train.steps": 400, "model.members": 1}
ABLATIONS: dict[str, dict[str, Any]] = {
    "Nothing": {},
    "The graph and the leaders": {"graph.kind": "none"},
    "The leaders": {"model.leaders": 0},
    "The usual values": {"model.usual": False},
    "The closing steps": {"train.closing_share": 0},
    "Muon": {"train.optimizer": "adamw"},
    "The moving average": {"train.average_weights": False},
    "Dropout": {"model.dropout": 0},
    "The median's weight": {"train.median_weight": 1},
    "The whole embedding": {"model.embedding": "plain"},
}


def score(config: str | None, name: str, settings: dict[str, Any]) -> list[float]:
    """MAE, coverage, width, pinball loss, and the seconds of training."""
    (target, horizon, stride), data = SETS[name], f"public:{name}"
    with TemporaryDirectory() as folder:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path(folder, 'mlflow.db')}"
        started, options = time.perf_counter(), COMMON | settings
        model = stforecast.train(
            data, target=target, horizon=horizon, config=config, settings=options, out=f"{folder}/run"
        )
        seconds = time.perf_counter() - started
    panel, schema = model.read(data), model.schema
    origins = np.arange(max(int(0.8 * len(panel)), schema.seen_steps) - 1, len(panel) - schema.horizon, stride)
    origins = origins[~np.isnan(panel.values[origins, :, 0]).all(axis=1)]
    scores = Scores(schema.horizon, schema.targets, schema.quantiles)
    for forecast in model.forecast(Windows(panel, schema, model.features), origins):
        scores.add(forecast.values, panel.values[forecast.steps, :, :1])
    summary = scores.summary(schema.targets[0])
    return [*(summary[key] for key in ("mae", "coverage", "width", "pinball")), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ablation", action="store_true", help=f"with one seed and {BRIEF}")
    parser.add_argument("--config")
    parser.add_argument("--jobs", type=int, default=1, help="trainings side by side, each on one core")
    arguments = parser.parse_args()
    os.environ |= {"STFORECAST_REPORT": "0"} | ({"OMP_NUM_THREADS": "1"} if arguments.jobs > 1 else {})
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as processes:
        start = partial(processes.submit, partial(score, arguments.config))
        if arguments.ablation:
            rows = {row: [start(name, BRIEF | change) for name in SETS] for row, change in ABLATIONS.items()}
            print(f"| Without | {' | '.join(SETS)} |\n|---|---|---|---|")
            for row, runs in rows.items():
                print(f"| {row} | {' | '.join(f'{run.result()[0]:.3f}' for run in runs)} |", flush=True)
            return
        rows = {name: [start(name, {"train.seed": seed}) for seed in range(arguments.seeds)] for name in SETS}
        print("| Set | MAE by seed | Mean | Coverage | Width | Pinball | Seconds |\n|---|---|---|---|---|---|---|")
        for name, runs in rows.items():
            results = np.array([run.result() for run in runs])
            mae, coverage, width, pinball, seconds = results.mean(axis=0)
            by_seed = ", ".join(f"{error:.3f}" for error in results[:, 0])
            print(
                f"| {name} | {by_seed} | {mae:.3f} | {coverage:.1%} | {width:.2f} | {pinball:.3f} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
