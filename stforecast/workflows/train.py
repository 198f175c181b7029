"""The main job: from readings to a trained, scored, saved and tracked Forecaster."""

import logging
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

from stforecast.config.overrides import config_to_resume, resolve_call, settings_from_flags
from stforecast.config.own_backbone import name_and_backbone
from stforecast.config.paths import user_path
from stforecast.data.sources import Source
from stforecast.errors import Stopped
from stforecast.inference.forecaster import Forecaster
from stforecast.interop.signals import has_times, is_signal, read_signal
from stforecast.models.backbones import BackboneFactory
from stforecast.reports.evidence import Diagnostics
from stforecast.training.analogues import fit_analogues
from stforecast.workflows.job import Job
from stforecast.workflows.results import calibrate_save_score, is_blended
from stforecast.workflows.run_record import record_run
from stforecast.workflows.training_run import TrainingRun, run_job

log = logging.getLogger(__name__)


def train(
    data: Source | Sequence[Source] | None = None,
    *,
    nodes: Source | None = None,
    edges: Source | None = None,
    target: str | Sequence[str] | None = None,
    horizon: str | int | None = None,
    history: str | int | None = None,
    model: str | BackboneFactory | None = None,
    seed: int | None = None,
    devices: int | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Forecaster:
    """Train on files, DataFrames, xarray objects, a PyG Temporal signal or the sample, as `stforecast train` does.

    `model` is a name, or a backbone of your own: anything that makes a module from a `BackboneSpec`.
    `settings` takes dotted keys, like {"model.hidden": 64}. The result's `metrics` and `run_folder` tell of the run.
    """
    if is_signal(data):
        settings = {"data.dated": has_times(data), **(settings or {})}
        (data, its_edges), its_target = read_signal(data)
        edges, target = its_edges if edges is None and nodes is None else edges, target or its_target
    name, backbone = name_and_backbone(model)
    flags = settings_from_flags(data=data, nodes=nodes, edges=edges, target=target, horizon=horizon, history=history)
    flags |= settings_from_flags(model=name, seed=seed, devices=devices)
    config = config or (config_to_resume(out) if resume and data is None else None)
    resolved, tables = resolve_call(flags, config, settings)
    with explaining_stops("train"):
        return run_training(Job(resolved, user_path(out) if out else None, tables, backbone, resume))


@contextmanager
def explaining_stops(function: str) -> Iterator[None]:
    """Tell a caller in Python how to carry on after a signal, and turn Ctrl-C back into a KeyboardInterrupt."""
    try:
        yield
    except Stopped as stop:
        if stop.folder:
            log.warning("Stopped. To carry on, call %s again with out=%r and resume=True.", function, str(stop.folder))
        if stop.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def run_training(job: Job) -> Forecaster:
    return run_job(job, _train_and_test, closing=bool(job.settings.train.closing_share))


def _train_and_test(run: TrainingRun) -> Forecaster:
    state, diagnostics = run.fit(), Diagnostics(run.dataset)
    with run.signals.at_once():
        analogues = fit_analogues(run.dataset, state.step) if is_blended(run) else None
    forecaster = calibrate_save_score(run, state, run.dataset.splits.test, diagnostics, analogues)
    record_run(run.tracked, forecaster, run.folder.path, diagnostics, as_pyfunc=not run.job.backbone)
    return forecaster
