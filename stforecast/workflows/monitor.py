"""Look for broken sensors and for an aged model, in the readings that the model has not learnt."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration
from stforecast.config.paths import location
from stforecast.data.sources import Source
from stforecast.errors import InputError, listing, log_notices
from stforecast.features.newcomers import has_reading, is_new
from stforecast.features.windows import Windows
from stforecast.inference.ageing import ErrorRecord
from stforecast.inference.deployment import Deployment
from stforecast.inference.faults import Fault, sensor_faults, shortest_fault
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.habits import with_habits
from stforecast.reports.files import check_page
from stforecast.tracking.runs import tracked_run
from stforecast.workflows.predict import load
from stforecast.workflows.run_folder import METRICS

log = logging.getLogger(__name__)


class MonitorResult(NamedTuple):
    # Each alarm has node (None for the whole model), variable, kind, start, end and evidence.
    alarms: list[dict[str, str | None]]
    weekly: pd.DataFrame  # the errors by week, node and variable
    scores: dict[str, Any]  # as a backtest's
    start: str  # the first and the last time that were judged, in ISO 8601
    end: str
    model_judged: bool  # it takes more readings than the sensors do
    unknown_nodes: tuple[str, ...] = ()  # sensors in the data that the model has not learnt, or not where they are now

    def summary(self) -> dict[str, Any]:
        """All but the weekly errors, as JSON takes it."""
        scores = {
            target: {name: own["model"][name] for name in ("mae", "bias", "coverage") if name in own["model"]}
            for target, own in self.scores.items()
            if own["model"]["count"]
        }
        fields = ("start", "end", "model_judged", "alarms", "unknown_nodes")
        return {name: getattr(self, name) for name in fields} | {"scores": scores}


def monitor(
    model: str | PathLike[str] | Forecaster,
    data: Source | Sequence[Source],
    start: object = None,
    settings: Mapping[str, Any] | None = None,
    backbone: str | None = None,
    *,
    nodes: Source | None = None,
    edges: Source | None = None,
    plot: str | PathLike[str] | None = None,
) -> MonitorResult:
    """The alarms and the errors from `start` on, or else after the times that the model has learnt."""
    check_page(page := location(plot) if plot else None, "monitor")
    trained = load(model, backbone)
    forecaster, windows, unknown = _read(Deployment(trained, settings, nodes, edges), data)
    schema = forecaster.schema
    learnt = max(schema.seen_steps - windows.first_step, 0)
    steps = _steps_to_judge(windows, learnt, start)
    if len(schema.nodes) < 3:
        log.warning("With fewer than three sensors, a fault cannot always be told from the weather.")
    watched, since = with_habits(windows, trained.features, steps)
    faults = [
        fault
        for target in range(len(schema.targets))
        for fault in sensor_faults(watched, target, min(learnt, steps.start), steps, since)
    ]
    record = ErrorRecord(forecaster, windows, steps, faults)
    if not record.is_enough:
        log.warning(
            "Only the sensors were judged. For the model, give over %s of readings that it has not learnt, and %s "
            "before them.",
            *(format_duration(count * schema.clock.step) for count in (record.shortest, schema.history)),
        )
    faults += record.faults(_validation_mae(model, trained))
    faults.sort(key=lambda fault: (fault.node is not None, fault.steps.start, fault.node))
    alarms, label = [_alarm(fault, windows) for fault in faults], windows.panel.clock.label
    start, end = label(steps[0]), label(steps[-1])
    result = MonitorResult(alarms, record.weekly(), record.scores, start, end, record.is_enough, unknown)
    _track(result, (trained.run_folder or "in memory") if model is trained else model)
    if page:
        from stforecast.reports.monitoring import monitor_page  # Altair is slow to load

        scores = record.scores if record.is_enough else {}
        monitor_page(watched, steps, min(learnt, steps.start), faults, result.weekly, scores, unknown).write(page)
    return result


def _read(deployment: Deployment, data: Source | Sequence[Source]) -> tuple[Forecaster, Windows, tuple[str, ...]]:
    """The model of the network as it is now, its readings, and the ids of the sensors that have not been learnt."""
    forecaster, panel = deployment.matched(given := deployment.read_as_given(data))
    log_notices(panel.notices)
    schema, features = forecaster.schema, forecaster.features
    new = [schema.nodes[at] for at in np.flatnonzero(is_new(features, schema) & has_reading(panel, schema))]
    skipped = [given.nodes[at] for at in schema.strangers(given)]  # by a model that takes no more nodes
    return forecaster, Windows(panel, schema, features), (*new, *skipped)


def _steps_to_judge(windows: Windows, learnt: int, start: object) -> range:
    panel, schema, shortest = windows.panel, windows.schema, shortest_fault(windows)
    first = learnt if start is None else max(int(np.ceil(panel.clock.locate("--start", start) - 1e-9)), 0)
    if (found := int(panel.has_readings(schema.targets)[first:].sum())) < shortest:
        since = f"from {start} on" if start is not None else "after the times that the model has learnt"
        raise InputError(
            f"{panel.source}: monitoring needs {shortest} steps ({format_duration(shortest * panel.clock.step)}) with "
            f"readings of {listing(schema.targets)}, but there are {found} {since}. The readings end at "
            f"{panel.clock.label(windows.last_step)}. Give more of them, or an earlier --start."
        )
    return range(first, windows.last_step + 1)


def _validation_mae(model: object, forecaster: Forecaster) -> dict[str, float]:
    """Each target's MAE on validation, which a run records and a model's own folder does not."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        metrics = forecaster.metrics or json.loads((location(str(model)) / METRICS).read_bytes())
        return {target: float(own["model"]["mae"]) for target, own in metrics["splits"]["validation"].items()}
    log.info("The model comes without its run's scores, so its error is held only against the baselines'.")
    return {}


def _alarm(fault: Fault, windows: Windows) -> dict[str, str | None]:
    return {
        "node": None if fault.node is None else windows.schema.nodes[fault.node],
        "variable": windows.schema.targets[fault.target],
        "kind": fault.kind,
        "start": windows.panel.clock.label(fault.steps.start),
        "end": windows.panel.clock.label(fault.steps.stop - 1),
        "evidence": fault.evidence,
    }


def _track(result: MonitorResult, model: object) -> None:
    """Log the result as a run of its own. A store that fails costs only a warning."""
    summary = result.summary()
    scores = {f"monitor/{target}/{name}": own[name] for target, own in summary["scores"].items() for name in own}
    with tracked_run(None, True, f"monitor to {result.end}", {"monitored_model": str(model)}) as run:
        run.log_parameters({"start": result.start, "end": result.end})
        run.log_metrics({"monitor/alarms": len(result.alarms), **scores})
        run.log_files({"alarms.json": json.dumps(summary, indent=2).encode()}, "monitor")
