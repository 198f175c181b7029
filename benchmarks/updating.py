"""Update a model once, and ten times in a row, and score it beside a training from the start.

python benchmarks/updating.py [TASK...] [--updates 1,10] [--old 0.6]

Tasks are as in accuracy.py, and the default is cities, where a tenth of the newer readings is a week. The old model has
the first 60 % of the clock, and the others the first 80 %. All are scored on the rest. An update without the old
readings gets only its own slice, and the history before it.
"""

import argparse
import os
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import GIVEN_SHARE, Task, load_task, print_header, print_row, scratch_run

import stforecast
from stforecast.config.overrides import resolve
from stforecast.data.sensor_data import read_sources
from stforecast.errors import InputError


def timed(make: Callable[[], stforecast.Forecaster]) -> tuple[stforecast.Forecaster, float]:
    started = time.process_time()
    return make(), time.process_time() - started


def benchmark(task: Task, counts: list[int], old_share: float, training: dict[str, Any]) -> None:
    """`training` are settings of the two trainings from the start."""
    settings = resolve(None, task.settings)
    panel, files = read_sources(settings).panel, settings.data.files
    label, first, last = panel.clock.label, int(old_share * len(panel)), int(GIVEN_SHARE * len(panel)) - 1
    fresh = first + np.flatnonzero(panel.has_readings()[first : last + 1])
    given = settings.flat() | {"split.val": 0.125, "split.test": 0} | training

    def trained(until: int) -> stforecast.Forecaster:
        return stforecast.train(settings=given | {"data.until": label(until)})

    def updated(count: int, with_old: bool) -> stforecast.Forecaster:
        model = old
        for steps in np.array_split(fresh, count):
            since = 0 if with_old else max(model.schema.seen_steps - model.schema.history, 0)
            model = stforecast.update(
                model, files, settings={"data.since": label(since), "data.until": label(steps[-1])}
            )
        return model

    def scores(model: stforecast.Forecaster) -> dict[str, Any]:
        stride = int(np.diff(task.origins).min())
        return stforecast.backtest(model, files, label(last), stride).scores[model.schema.targets[0]]["model"]

    old = trained(first - 1)  # which also loads the libraries
    models = {"Training from the start": timed(partial(trained, last)), "The old model": (old, np.nan)}
    for count in counts:
        for with_old, how in ((True, "with"), (False, "without")):
            model, seconds = timed(partial(updated, count, with_old))
            models[f"{count} update{'s' * (count > 1)}, {how} the old readings"] = model, seconds / count
    found = {name: scores(model) for name, (model, _) in models.items()}
    for name, own in found.items():
        ratio = own["mae"] / found["Training from the start"]["mae"]
        print_row(
            task.name, name, f"{own['mae']:.3f}", f"{ratio:.3f}", f"{own['coverage']:.1%}", f"{models[name][1]:.0f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=["cities"], metavar="TASK")
    parser.add_argument(
        "--updates", default="1,10", help="into how many slices the newer readings are cut, with commas"
    )
    parser.add_argument("--old", type=float, default=0.6, help="the old model's share of the clock")
    arguments = parser.parse_args()
    os.environ["STFORECAST_REPORT"] = "0"
    try:
        tasks = [
            load_task(str(Path(name).absolute()) if Path(name).is_dir() else name, None) for name in arguments.tasks
        ]
    except InputError as error:
        parser.error(str(error))
    print_header("Set", "Model", "MAE", "Over that from the start", "Coverage", "CPU seconds each")
    with scratch_run() as out, chdir(out.parent):
        for task in tasks:
            benchmark(task, [int(count) for count in arguments.updates.split(",")], arguments.old, {})


if __name__ == "__main__":
    main()
