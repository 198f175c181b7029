"""Train every model with its defaults, and print a table of test errors.

python benchmarks/models.py [--models a,b] [--without-graph] OPTIONS OF stforecast train
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stforecast.config.model_names import MODELS


def train(options: list[str]) -> tuple[dict[str, Any], float]:
    """The run's metrics, and the seconds that the whole command took."""
    with TemporaryDirectory() as out:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "stforecast", "train", *options, "--out", out], capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(Path(out, "metrics.json").read_text()), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--models", default=",".join(name for name in MODELS if name != "conv-lstm"))
    parser.add_argument("--without-graph", action="store_true", help="train each again with graph.kind=none")
    ours, options = parser.parse_known_args()
    print(
        "| Model | Validation MAE | Test MAE | Under persistence | Seconds |"
        + " Without a graph |" * ours.without_graph
    )
    print("|---" * (5 + ours.without_graph) + "|")
    for name in ours.models.split(","):
        metrics, seconds = train([*options, "--model", name])
        error = metrics["test"]["mae"]
        gain = 1 - error / metrics["baselines"]["persistence"]["mae"]
        row = f"| `{name}` | {metrics['validation']['mae']:.3f} | {error:.3f} | {gain:.1%} | {seconds:.0f} |"
        if ours.without_graph:
            row += f" {train([*options, '--model', name, '--set', 'graph.kind=none'])[0]['test']['mae']:.3f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
