"""The record of a finished run, in its folder and in MLflow. The model is safe on disk before any of this starts."""

import json
import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stforecast.atomic import atomic_write
from stforecast.config.comparison import model_label
from stforecast.config.overrides import resolve
from stforecast.config.settings import Settings
from stforecast.errors import InputError
from stforecast.evaluation.scores import best_baseline, skill, skill_vs_best
from stforecast.features.dataset import WindowDataset
from stforecast.features.schema import Schema
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.storage import MANIFEST
from stforecast.reports.evidence import Diagnostics, RunRecord
from stforecast.reports.wording import ahead, data_name, printable
from stforecast.workflows.run_folder import CONFIG, METRICS, MODEL

if TYPE_CHECKING:
    from stforecast.reports.pages import Page
    from stforecast.tracking.runs import Run

log = logging.getLogger(__name__)

REPORT, EVIDENCE = "report.html", "evidence.npz"
_DRAW = "STFORECAST_REPORT"  # 0 leaves the drawing to `stforecast report`
_OF_A_BASELINE = ("mae", "mae_by_lead")
_OF_THE_MODEL = (*_OF_A_BASELINE, "rmse", "mape", "bias", "crps", "pinball", "coverage", "width", "coverage_by_lead")


def job_name(settings: Settings, schema: Schema) -> str:
    """A name like `temperature +3h vlinder`."""
    targets = printable(schema.targets[0], 30) + f" and {len(schema.targets) - 1} more" * (len(schema.targets) > 1)
    source = data_name(settings).partition(".")[0]  # which a wide table's variable is named after
    return f"{targets} +{ahead(schema, schema.horizon)}" + f" {source}" * (source != schema.targets[0])


def run_name(settings: Settings, schema: Schema) -> str:
    return f"{model_label(settings)} seed {settings.train.seed} · {job_name(settings, schema)}"


def record_terms(run: "Run", terms: Mapping[str, Any], settings: Settings, dataset: WindowDataset) -> None:
    """Log the settings that are in force, and the data."""
    panel = dataset.windows.panel
    run.log_parameters({**terms, "data.fingerprint": dataset.fingerprint, "data.shape": panel.shape})
    profile = {"num_rows": len(panel), "num_elements": math.prod(panel.shape), "nodes": len(panel.nodes)}
    span = {"start": panel.clock.label(0), "end": panel.clock.label(len(panel) - 1)}
    run.log_dataset(data_name(settings), dataset.fingerprint, settings.data.files[0], profile | span)


def record_run(run: "Run", forecaster: Forecaster, folder: Path, diagnostics: Diagnostics, as_pyfunc: bool) -> None:
    """Record the results, and then the report. A user's backbone cannot go `as_pyfunc`, since its code is not ours."""
    record_results(run, forecaster, folder, as_pyfunc)
    with best_effort("The report"):
        record_report(run, forecaster, folder, diagnostics)


def record_results(run: "Run", forecaster: Forecaster, folder: Path, as_pyfunc: bool) -> None:
    """Write the scores, and send them and the model to MLflow. A resumed run may come here a second time."""
    with atomic_write(folder / METRICS) as draft:
        draft.write_text(json.dumps(_without_nan(forecaster.metrics), indent=2) + "\n")
    run.log_curves(forecaster.metrics["history"])
    if as_pyfunc:
        run.log_model(folder / MODEL, forecaster.schema)
    else:
        run.log_path(folder / MODEL)
    run.log_metrics(_tracked(forecaster.metrics))
    run.set_tags({"best_baseline": forecaster.metrics["best_baseline"]})
    for part in (CONFIG, METRICS):
        run.log_path(folder / part)


@contextmanager
def best_effort(extra: str) -> Iterator[None]:
    """Turn a failure into a notice, for what comes after the results and must not take them with it."""
    try:
        yield
    except Exception as error:
        log.warning("%s could not be made (%s: %s). The results are safe.", extra, type(error).__name__, error)


def record_report(run: "Run", forecaster: Forecaster, folder: Path, diagnostics: Diagnostics) -> None:
    schema, splits = forecaster.schema, forecaster.metrics["splits"]
    evidence = diagnostics.evidence(list(map(best_baseline, splits.get("test", splits["validation"]).values())))
    evidence.save(folder / EVIDENCE, companions_of_evidence(folder))
    if os.environ.get(_DRAW) == "0":
        return

    from stforecast.reports.run import run_page  # Altair is slow to load

    nodes = forecaster.features.nodes
    schema = on_the_runs_clock(schema, forecaster.metrics)
    record = RunRecord(resolve(folder / CONFIG), schema, nodes.graph, forecaster.metrics, evidence, nodes.leaders)
    page = run_page(record, schema.targets[0])
    record_page(run, page, folder)
    run.describe(f"{page.verdict} The artifact `{REPORT}` has the rest.")


def on_the_runs_clock(schema: Schema, metrics: Mapping[str, Any]) -> Schema:
    """The schema with a clock that starts with the run's readings, as its evidence does. An update's may start late."""
    if not (first := metrics.get("update", {}).get("first_step")):
        return schema
    return schema.model_copy(
        update={"start": schema.clock.time(first).isoformat(), "seen_steps": schema.seen_steps - first}
    )


def companions_of_evidence(folder: Path) -> list[Path]:
    return [folder / METRICS, folder / CONFIG, folder / MODEL / MANIFEST]


def record_page(run: "Run", page: "Page", folder: Path) -> None:
    page.write(folder / REPORT)
    run.log_path(folder / REPORT)


def _tracked(metrics: Mapping[str, Any]) -> dict[str, float | list[float]]:
    """The scores under names like `test/persistence/mae`. Later targets put their name after the split's.

    MLflow draws a chart for every name, so the rarer scores are left to metrics.json.
    """
    names: dict[str, float | list[float]] = {}
    for split, targets in metrics["splits"].items():
        for target, by_model in targets.items():
            prefix = split if target == metrics["target"] else f"{split}/{target.replace('/', '_')}"
            for owner, scores in by_model.items():
                path, wanted = (prefix, _OF_THE_MODEL) if owner == "model" else (f"{prefix}/{owner}", _OF_A_BASELINE)
                names |= {f"{path}/{name}": scores[name] for name in wanted if name in scores}
        by_model = targets[metrics["target"]]
        names[f"{split}/skill"] = skill(by_model["model"]["mae"], by_model["persistence"]["mae"])
        names[f"{split}/skill_vs_best"] = skill_vs_best(by_model)
    if update := metrics.get("update"):
        names["validation/old_model/mae"] = update["old_mae"][metrics["target"]]
    return names | {"cost/parameters": metrics["parameters"], "cost/seconds": metrics["seconds"]}


def read_metrics(folder: Path) -> dict[str, Any]:
    """A run's scores, as `Forecaster.metrics` had them. Those of format 1 gain the best baseline."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        metrics = _with_nan(json.loads((folder / METRICS).read_bytes()))
        by_model = {"model": metrics["test"] or metrics["validation"], **metrics["baselines"]}
        return {"best_baseline": best_baseline(by_model), "skill_vs_best": skill_vs_best(by_model)} | metrics
    raise InputError(
        f"{folder / METRICS}: the file is missing or damaged. Copy the run again, or train again in a new folder. "
        "A model that is saved there still forecasts."
    )


def _without_nan(value: Any) -> Any:
    """The value with null for NaN, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _with_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key == "test" and item is None else _with_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_nan(item) for item in value]
    return math.nan if value is None else value
