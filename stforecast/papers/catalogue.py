"""The recipes by name, and the function that runs one and keeps its results in a folder and in MLflow."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from stforecast.atomic import atomic_write
from stforecast.errors import InputError, suggestion
from stforecast.papers import dcnn, gcn, moving_mnist, ptb, scarselli, sick, sst
from stforecast.papers.lab import Lab
from stforecast.papers.recipe import Result
from stforecast.training.hardware import choose_device
from stforecast.workflows.run_folder import is_free, new_folder

RECIPES = {
    "gcn-cora": gcn.CORA,
    "gcn-citeseer": gcn.CITESEER,
    "dcnn-cora": dcnn.CORA,
    "dcnn-mutag": dcnn.MUTAG,
    "scarselli-mutag": scarselli.MUTAG,
    "scarselli-subgraph": scarselli.SUBGRAPH,
    "tree-lstm-sst": sst.RECIPE,
    "tree-lstm-sick": sick.RECIPE,
    "gcrn-moving-mnist": moving_mnist.RECIPE,
    "gcrn-ptb": ptb.RECIPE,
}
FIGURES = "figures.json"


class Outcome(NamedTuple):
    measure: str
    figures: list[Result]
    differences: list[str]
    folder: Path


def reproduce(
    name: str, full: bool = False, changes: Mapping[str, Any] | None = None, out: Path | None = None
) -> Outcome:
    if name not in RECIPES:
        raise InputError(f"{name!r} is no recipe. {suggestion(name, RECIPES)}")
    recipe, started = RECIPES[name], time.process_time()
    setup = recipe.setup(full, changes or {})
    choose_device(setup.training(setup.seed))
    if out and not is_free(out):
        raise InputError(f"{out} exists and is never overwritten. Choose another --out.")
    differences = [recipe.differences]
    if departures := recipe.departures(setup):
        differences.append(f"This is not the paper's size: {', '.join(departures)}.")

    with torch.random.fork_rng():
        torch.manual_seed(setup.seed)
        data = recipe.load(setup)
        folder = (out or new_folder(name)).absolute()
        record = {"recipe": name, "settings": setup.model_dump(mode="json"), "differences": differences}
        _write(folder, record)  # a folder that cannot be written is found before the training

        from stforecast.tracking.runs import tracked_run  # MLflow is slow to load

        with tracked_run(None, True, f"reproduce · {name}", {"recipe": name, "run_folder": str(folder)}) as run:
            run.log_parameters(setup.model_dump(mode="json"))
            run.describe("\n\n".join([recipe.about, *differences]))
            lab = Lab(setup, folder, run)
            figures = recipe.run(data, setup, lab)
            test = {f.metric: {"mean": f.mean, "values": f.values, "published": f.published or None} for f in figures}
            _write(
                folder, record | {"test": test, "chosen": lab.trainings, "cpu_seconds": time.process_time() - started}
            )
            run.retry()
            run.log_metrics({f"test/{figure.metric}": figure.mean for figure in figures})
            for path in folder.iterdir():
                run.log_path(path)
    return Outcome(recipe.measure, figures, differences, folder)


def _write(folder: Path, record: dict[str, Any]) -> None:
    with atomic_write(folder / FIGURES) as draft:
        draft.write_text(json.dumps(record, indent=2) + "\n")
