"""The main job: from readings to a trained, scored, saved and tracked Forecaster."""

import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from stforecast.config.overrides import config_to_resume, resolve_call, settings_from_flags
from stforecast.config.own_backbone import name_and_backbone
from stforecast.config.paths import user_path
from stforecast.config.settings import Settings
from stforecast.data.sensor_data import read_sources
from stforecast.data.sources import Source
from stforecast.errors import Stopped
from stforecast.features.graph import build_graph
from stforecast.features.leaders import choose_leaders
from stforecast.features.preparation import prepare
from stforecast.inference.forecaster import Forecaster
from stforecast.interop.signals import has_times, is_signal, read_signal
from stforecast.models.backbones import BackboneFactory
from stforecast.reports.evidence import Diagnostics
from stforecast.training.checkpoints import Checkpoints
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.distributed.shared_memory import share
from stforecast.training.plan import with_choices
from stforecast.training.sampler import ClosingFeed, WindowsFeed
from stforecast.training.signals import Signals
from stforecast.training.task import ForecastTask
from stforecast.workflows import run_folder
from stforecast.workflows.finishing import finish
from stforecast.workflows.identity import digests_of
from stforecast.workflows.run_record import read_metrics, record_end, record_terms, run_name

log = logging.getLogger(__name__)

Watch = Callable[[dict[str, float], int], None]  # the scores of a validation, and its step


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
    try:
        return run_training(resolved, user_path(out) if out else None, tables, backbone, resume)
    except Stopped as stop:
        if stop.folder:
            log.warning("Stopped. To carry on, call train again with out=%r and resume=True.", str(stop.folder))
        if stop.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise


def run_training(
    settings: Settings,
    out: Path | None,
    tables: Mapping[str, Any] | None = None,
    backbone: BackboneFactory | None = None,
    resume: bool = False,
    watch: Watch | None = None,
    is_trial: bool = False,
) -> Forecaster:
    """`tables` stand in for the paths under `data.files`, `data.nodes` and `data.edges`.

    A trial of `tune` takes no closing steps, is not scored on the test period, and gets no report.
    Under torchrun or srun only the first process returns. The others exit when the training is over.
    """
    with Signals() as signals, ProcessGroup.assemble(settings.train) as group:
        if not group.is_rank_zero:
            from stforecast.training.trainer import assist

            assist(group, signals)
            raise SystemExit(0)
        run_folder.refuse_if_taken(out, resume)
        with signals.at_once():
            forecaster, feed = _prepare(settings, tables, backbone, is_trial)
        group.ranks.require_rows(feed.batch_size)
        # Lightning takes seconds to load, which a fault in the data should not have to wait for.
        from stforecast.training.trainer import dismiss

        feed = share(group, feed)
        settings = with_choices(settings, feed.examples)
        with (
            torch.random.fork_rng(devices=[group.device] if group.device.type == "cuda" else []),
            run_folder.claim(out, settings, digests_of(feed.examples, forecaster.graph), resume) as folder,
        ):
            try:
                if run_folder.is_done(folder.path):
                    dismiss(group)
                    return _finished(folder.path, backbone)
                return _lead(forecaster, feed, settings, folder, group, signals, watch, is_trial)
            except Stopped as stop:
                stop.folder = folder.path
                raise


def _prepare(
    settings: Settings, tables: Mapping[str, Any] | None, backbone: BackboneFactory | None, is_trial: bool
) -> tuple[Forecaster, WindowsFeed]:
    sensor_data = read_sources(settings, tables)
    examples = prepare(sensor_data, settings)
    if is_trial:
        examples.splits = examples.splits._replace(test=examples.splits.test[:0])
    graph, _ = build_graph(examples.training_panel(), sensor_data, settings)
    schema, statistics = examples.windows.schema, examples.windows.statistics
    forecaster = Forecaster(schema, statistics, graph, choose_leaders(examples, graph, settings), backbone=backbone)
    feed = ClosingFeed if settings.train.closing_share and not is_trial else WindowsFeed
    return forecaster, feed(examples, settings)


def _task(forecaster: Forecaster, settings: Settings) -> ForecastTask:
    spread, quantiles = float(forecaster.statistics.scaler.spread[0]), forecaster.schema.quantiles
    return ForecastTask(forecaster.network, forecaster.sizes, quantiles, spread, settings.train.median_weight)


def _finished(folder: Path, backbone: BackboneFactory | None) -> Forecaster:
    forecaster = Forecaster.load(folder / run_folder.MODEL, backbone)
    forecaster.run_folder, forecaster.metrics = folder, read_metrics(folder)
    log.info("The run has resumed at step %d, which was its last.", forecaster.metrics["steps"])
    return forecaster


def _lead(
    forecaster: Forecaster,
    feed: WindowsFeed,
    settings: Settings,
    folder: run_folder.RunFolder,
    group: ProcessGroup,
    signals: Signals,
    watch: Watch | None,
    is_trial: bool,
) -> Forecaster:
    from stforecast.tracking.runs import tracked_run
    from stforecast.training.trainer import fit

    examples, name = feed.examples, run_name(settings, forecaster)
    with tracked_run(folder.key, folder.is_new, name, {"run_folder": str(folder.path)}) as run:
        record_terms(run, settings.flat(), settings, examples)

        def report(history: list[dict[str, float]]) -> None:
            run.log_curves(history)
            if watch:
                watch(history[-1], int(history[-1]["step"]))

        task = _task(forecaster, settings)
        checkpoints = Checkpoints(folder.path / run_folder.CHECKPOINTS, settings.train.checkpoint_minutes, folder.key)
        state = fit(task, feed, settings.train, group, signals, checkpoints, report)
        group.dissolve()
        diagnostics = None if is_trial else Diagnostics(examples)
        finish(forecaster, task.to(group.device), state, feed, folder.path, diagnostics, signals)
        task.cpu()
        record_end(run, forecaster, folder.path, diagnostics)
    if run.is_complete:
        run_folder.mark_done(folder.path)
    return forecaster
