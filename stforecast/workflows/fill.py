"""Fill a record's gaps with a network that learns from the record itself."""

import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from stforecast.atomic import atomic_write
from stforecast.config.overrides import resolve_call, settings_from_flags
from stforecast.config.settings import Settings, SplitSettings
from stforecast.data.sensor_data import read_sources
from stforecast.data.sources import Source
from stforecast.errors import Stopped, log_notices
from stforecast.features.schema import Schema
from stforecast.features.statics import fit_encoders
from stforecast.features.survey import Survey
from stforecast.imputation.completion import complete
from stforecast.imputation.network import FillNetwork, FillTask
from stforecast.imputation.places import require_room, require_sources
from stforecast.imputation.record import Record
from stforecast.imputation.result import FillResult
from stforecast.imputation.sampler import FillSampler
from stforecast.inference.assembly import laplacian_of
from stforecast.reports.wording import data_name, printable
from stforecast.training.sampler import Samplers
from stforecast.workflows.identity import digest
from stforecast.workflows.job import Job
from stforecast.workflows.run_folder import CONFIG, METRICS
from stforecast.workflows.training_run import Problem, TrainingRun, run_problem

log = logging.getLogger(__name__)

_WHOLE_RECORD = SplitSettings(val=1e-12, test=0)  # from which the variables are described
_TRACKED = ("mae", "coverage", "width", "mae_regression", "mae_neighbours", "mae_interpolation")


def fill(
    data: Source | Sequence[Source],
    *,
    nodes: Source | None = None,
    edges: Source | None = None,
    target: str | Sequence[str] | None = None,
    places: Source | None = None,
    replace_flagged: bool = False,
    seed: int | None = None,
    devices: int | None = None,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> FillResult:
    """The record without its gaps, as `stforecast fill` writes it, with the errors on readings that were hidden."""
    flags = settings_from_flags(data=data, nodes=nodes, edges=edges, target=target, seed=seed, devices=devices)
    resolved, tables = resolve_call(flags, config, settings)
    try:
        return run_fill(Job(resolved, tables=tables, resume=resume), places, replace_flagged)
    except Stopped as stop:
        if stop.folder:
            log.warning("Stopped. To carry on, call fill again with resume=True.")
        if stop.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def run_fill(
    job: Job,
    places: Source | None = None,
    replace_flagged: bool = False,
    deliver: Callable[[FillResult], None] = lambda result: None,
) -> FillResult:
    """The job's result. The run ends only once `deliver` has taken it, so one that cannot write can be resumed."""
    record: Record
    schema: Schema

    def pose() -> Problem:
        nonlocal record, schema
        survey = Survey.read(None, None, places, job.settings.data)
        data = read_sources(job.settings.model_copy(update={"split": _WHOLE_RECORD}), job.tables)
        record = Record.of(data, job.settings, replace_flagged)
        schema = record.schema
        if survey.places:
            require_sources(record)
            schema, *_, notices = survey.place_changes(record.schema, record.graph)
            require_room(schema)
            log_notices(notices)
        return _problem(record, job.settings)

    def work(run: TrainingRun) -> FillResult:
        panel = record.panel
        run.tracked.log_parameters(
            {**run.job.settings.flat(), "data.fingerprint": panel.fingerprint(), "data.shape": panel.shape}
        )
        run.fit()
        with run.signals.at_once():
            result = complete(record, schema, run.samplers.validated, run.network.to(run.group.device))
            log_notices(result.notices)
            deliver(result := replace(result, run_folder=run.folder.path))
        _record_scores(run, result.scores)
        return result

    return run_problem(job._replace(fills=True), pose, work)


def _problem(record: Record, settings: Settings) -> Problem:
    facts = pd.DataFrame(index=range(len(record.nodes))) if record.panel.facts is None else record.panel.facts
    columns = (encoder.encode(facts) for encoder in fit_encoders(facts, settings.data.static))
    statics = np.hstack([np.empty((len(facts), 0)), *columns], dtype=np.float32)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.train.seed)
        sizes = (record.target_channels, record.calendar.channels)
        network = FillNetwork(settings.model, laplacian_of(record.graph), *sizes, statics)
    log.info("Hiding readings in the patterns of the record's %s gaps, to learn from.", f"{len(record.gaps.starts):,}")
    sampler, train = FillSampler(record, settings.train), settings.train
    steps = train.steps if train.steps or train.epochs else sampler.steps
    # Without closing steps, the network that fills is the one that was scored.
    train = train.model_copy(update={"batch_size": sampler.batch_size, "steps": steps, "closing_share": 0})
    digests = {
        "the readings": record.panel.fingerprint(),
        "the graph": digest([record.graph.edges.tolist(), record.graph.weights.round(3).tolist()]),
        "the node table": digest(statics.tolist()),
        "the flagged readings that are replaced": digest(record.replaces_flagged),
    }
    task = FillTask(network, record.schema.quantiles[::2], train.median_weight)
    name = f"fill {printable(record.targets[0], 30)} {data_name(settings)}"
    return Problem(
        task, Samplers(sampler), settings.model_copy(update={"train": train}), digests, name, {"job": "fill"}
    )


def _record_scores(run: TrainingRun, scores: pd.DataFrame) -> None:
    """Write the scores, and send those over all gaps to MLflow. Later variables put their name after `hidden/`."""
    with atomic_write(run.folder.path / METRICS) as draft:
        scores.to_json(draft, orient="records", indent=2, double_precision=15)
    for index, row in enumerate(scores[scores.gap == "all"].to_dict("records")):
        prefix = f"hidden/{row['variable'].replace('/', '_')}" if index else "hidden"
        run.tracked.log_metrics({f"{prefix}/{name}": row[name] for name in _TRACKED if row["hidden"]})
    for part in (CONFIG, METRICS):
        run.tracked.log_path(run.folder.path / part)
