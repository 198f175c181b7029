"""Make a new model from an old one and newer readings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from stforecast.config.overrides import resolve, resolve_call, settings_from_flags
from stforecast.config.own_backbone import load_backbone
from stforecast.config.paths import user_path
from stforecast.config.settings import ReadSettings, SplitSettings
from stforecast.data.sources import Source
from stforecast.errors import InputError, listing, log_notices
from stforecast.evaluation.scores import Scores
from stforecast.features.continuation import Continuation, Periods, continued, require_same_scale
from stforecast.features.windows import Windows
from stforecast.inference import storage
from stforecast.inference.admission import admit, fewest_readings, waiting_in
from stforecast.inference.assembly import sizes_of
from stforecast.inference.deployment import Deployment
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.recalibration import steadied
from stforecast.models.backbones import BackboneFactory
from stforecast.reports.evidence import Diagnostics
from stforecast.training.fine_tuning import fine_tuning, state_to_beat
from stforecast.training.sampler import Samplers, WindowSampler
from stforecast.training.task import ForecastTask
from stforecast.workflows.identity import digests_of
from stforecast.workflows.job import Job
from stforecast.workflows.lineage import open_parent
from stforecast.workflows.results import calibrate_save_score
from stforecast.workflows.run_record import record_run, record_terms, run_name
from stforecast.workflows.train import explaining_stops
from stforecast.workflows.training_run import Problem, TrainingRun, finished_model, run_problem

log = logging.getLogger(__name__)

_SPLIT = {"split.val": 0.25, "split.test": 0}  # of the fresh readings
_FLAGS = ("data.files", "data.nodes", "data.edges", "train.devices")
_READING = tuple(f"data.{name}" for name in ReadSettings.model_fields)
_MAY_BE_SET = ("train.", "split.", "forecast.blend", "data.nodes", "data.edges", *_READING)


def update(
    model: str | PathLike[str] | Forecaster,
    data: Source | Sequence[Source],
    *,
    nodes: Source | None = None,
    edges: Source | None = None,
    devices: int | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    backbone: str | BackboneFactory | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Forecaster:
    """A new model that has learnt the newer readings in `data` too, as `stforecast update` makes. `model` is kept.

    `data` may hold all, some or none of the old readings. The result's `metrics["update"]` tells of both models.
    """
    with explaining_stops("update"):
        return run_update(model, data, nodes, edges, devices, out, resume, backbone, settings or {})


def run_update(
    model: str | PathLike[str] | Forecaster,
    data: Source | Sequence[Source],
    nodes: Source | None,
    edges: Source | None,
    devices: int | None,
    out: str | PathLike[str] | None,
    resume: bool,
    backbone: str | BackboneFactory | None,
    overrides: Mapping[str, Any],
) -> Forecaster:
    flags = settings_from_flags(data=data, nodes=nodes, edges=edges, devices=devices)
    settings, tables = resolve_call(_SPLIT | flags, None, overrides)
    if fixed := [key for key in overrides if not key.startswith(_MAY_BE_SET)]:
        raise InputError(
            f"{fixed[0]} is fixed by the model's first training. An update takes the settings under train and split, "
            "forecast.blend, and those for reading files. To change any other, train from the start."
        )
    own = model.backbone if isinstance(model, Forecaster) else backbone and load_backbone(backbone)
    job = Job(settings, user_path(out) if out else None, tables, own or None, resume)
    halves = _Update(model, job, overrides)
    return run_problem(job, halves.pose, halves.work, partial(finished_model, backbone=job.backbone))


def _inherited(old: Forecaster) -> dict[str, Any]:
    """The settings that a model holds, under their dotted keys."""
    schema = old.schema
    sections = {
        "data": schema.reading.model_dump(mode="json") | {"targets": schema.targets},
        "forecast": {"horizon": schema.horizon, "history": schema.history, "quantiles": schema.quantiles},
        "model": schema.model.model_dump(mode="json"),
        "graph": schema.graph.model_dump(mode="json"),
        "train": {"seed": schema.seed},
    }
    return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}


class _Update:
    """An update's two halves, which `run_problem` calls in turn. Only rank 0 opens the old model."""

    def __init__(self, model: str | PathLike[str] | Forecaster, job: Job, overrides: Mapping[str, Any]) -> None:
        self._model, self._job, self._overrides = model, job, overrides

    def pose(self) -> Problem:
        self._parent = parent = open_parent(self._model, self._job.backbone)
        if (out := self._job.out) and parent.folder and out.resolve().is_relative_to(parent.folder.resolve()):
            raise InputError(f"--out {out}: that is the old model's folder, which is never changed. Choose a new one.")
        trained, reading = parent.forecaster, {key: own for key, own in self._overrides.items() if key in _READING}
        given = {key: self._job.settings.flat()[key] for key in _FLAGS}
        settings = resolve(None, _inherited(trained) | _SPLIT | given, self._overrides)
        sources = settings.flat() | dict(self._job.tables or {})
        deployment = Deployment(trained, reading, sources["data.nodes"], sources["data.edges"])
        self._old, periods = _matched(deployment, sources["data.files"], settings.split)
        require_same_scale(periods, self._old.schema, self._old.features.nodes.moments)
        start, periods, admitted = admit(self._old, periods)
        self._continuation = continuation = continued(
            periods, start.schema, start.features, admitted, settings.split.scored
        )
        dataset, fresh = continuation.dataset, periods.fresh
        schema, features = dataset.windows.schema, dataset.windows.features
        settings = settings.model_copy(update={"train": fine_tuning(settings.train, continuation)})
        favoured = dataset.origins(range(fresh.start, dataset.splits.train.stop))
        samplers = Samplers(
            WindowSampler(dataset, settings, favoured=favoured if len(favoured) else None),
            WindowSampler(dataset, settings, closing=True, favoured=dataset.origins(fresh)),
        )
        sizes, spread = sizes_of(schema, features), float(features.scaler.spread[0])
        network = Forecaster.of(start._replace(features=features), self._job.backbone).network
        task = ForecastTask(network, sizes, schema.quantiles, spread, settings.train.median_weight)
        digests = {"the old model": self._parent.digest, **digests_of(dataset)}
        return Problem(task, samplers, settings, digests, f"update of {run_name(settings, schema)}", self._parent.tags)

    def work(self, run: TrainingRun) -> Forecaster:
        dataset, continuation = run.dataset, self._continuation
        record_terms(run.tracked, run.job.settings.flat(), run.job.settings, dataset)
        with run.signals.at_once():
            horizons = len(dataset.splits.validation) / dataset.windows.schema.horizon
            start = state_to_beat(run.task, run.samplers.validated, horizons)
            old_errors = _errors_of(self._old, continuation)
        state, diagnostics = run.fit(start=start), Diagnostics(dataset)

        def revised(model: storage.SavedModel) -> storage.SavedModel:
            model = model._replace(features=model.features.with_node_state(moments=continuation.moments))
            return steadied(model, self._old, len(dataset.splits.validation))

        analogues = self._old.calibration.analogues  # which hold for any node and season
        forecaster = calibrate_save_score(run, state, dataset.splits.test, diagnostics, analogues, revised)
        label = dataset.windows.panel.clock.label
        about = {
            **self._parent.tags,
            "first_step": continuation.periods.first,
            "start": label(continuation.periods.fresh[0]),
            "end": label(continuation.periods.fresh[-1]),
            "old_mae": old_errors,
            "kept_old_weights": not state.best_step,
        }
        forecaster = replace(forecaster, metrics={**forecaster.metrics, "update": about})
        record_run(run.tracked, forecaster, run.folder.path, diagnostics, as_pyfunc=not run.job.backbone)
        return forecaster


def _matched(
    deployment: Deployment, data: Source | Sequence[Source], split: SplitSettings
) -> tuple[Forecaster, Periods]:
    """The old model with rows for the new sensors that have readings enough. A stray id must not stay for good."""
    given = deployment.read_as_given(data)
    model, panel = deployment.matched(given)
    log_notices(panel.notices)
    periods = Periods.of(panel, model.schema, model.features.nodes.frozen, split)
    if len(waiting := waiting_in(model, periods)):
        ids = np.array(model.schema.nodes)[waiting]
        log.warning(
            "Still new, with under %d readings before the validation period: %s.", fewest_readings(model), listing(ids)
        )
        if len(strays := ids[waiting >= (model.schema.trained_nodes or len(model.schema.nodes))]):
            model, panel = deployment.matched(given.of_nodes(np.flatnonzero(~np.isin(given.nodes, strays))))
            periods = Periods.of(panel, model.schema, model.features.nodes.frozen, split)
    return model, periods


def _errors_of(old: Forecaster, continuation: Continuation) -> dict[str, float]:
    """Each target's MAE on the validation period, by the old model as it was."""
    dataset, schema = continuation.dataset, old.schema
    windows = Windows(dataset.windows.panel, schema, old.features)
    # Forecasts follow earlier errors, of which the new model has none before this period.
    start = continuation.periods.first + dataset.splits.validation.start
    old = replace(old, calibration=replace(old.calibration, fitted_steps=start))
    areas, median = schema.grid.areas(schema.nodes) if schema.grid else None, schema.quantiles.index(0.5)
    scores = Scores(schema.horizon, schema.targets, (0.5,), areas, schema.reading.angles or ())
    for forecast in old.forecast(windows, dataset.origins(dataset.splits.validation)):
        truth = windows.decoder.scorable(windows.truth(forecast.steps), forecast.steps)
        scores.add(np.nan_to_num(forecast.values[..., median, None]), forecast.answered(truth))
    return {target: scores.summary(target)["mae"] for target in schema.targets}
