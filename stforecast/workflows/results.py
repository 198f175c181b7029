"""A run's results: from the trainer's last state to a calibrated, saved and scored Forecaster."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stforecast.atomic import is_taken
from stforecast.errors import InputError, WriteError
from stforecast.evaluation.scores import best_baseline, skill_vs_best
from stforecast.inference import storage
from stforecast.inference.analogues import ShareFitter
from stforecast.inference.blending import BlendFitter
from stforecast.inference.calibration import Calibration, Calibrator
from stforecast.inference.distribution import Distribution, DistributionFitter
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.headroom import fit_headroom, tops_of
from stforecast.inference.scoreboard import Scoreboard
from stforecast.models.analogues import Analogues
from stforecast.models.baselines import BASELINES
from stforecast.reports.evidence import Diagnostics
from stforecast.training.checkpoints import State
from stforecast.workflows.run_folder import MODEL
from stforecast.workflows.training_run import TrainingRun

_Fitter = Calibrator | BlendFitter | ShareFitter | DistributionFitter


def calibrate_save_score(
    run: TrainingRun,
    state: State,
    test: range,
    diagnostics: Diagnostics | None,
    analogues: Analogues | None = None,
    revised: Callable[[storage.SavedModel], storage.SavedModel] = lambda model: model,
) -> Forecaster:
    """The run's model, with its scores on the validation period and on the `test` period, unless that is empty.

    The bands are calibrated with the chosen weights, which have not learnt the validation period. The final model is
    `revised`, and on disk, before the test period is looked at. The `analogues` get the share that they earn.
    """
    dataset, schema, splits = run.dataset, run.dataset.windows.schema, run.dataset.splits

    def on_device(model: storage.SavedModel) -> Forecaster:
        forecaster = Forecaster.of(model, run.job.backbone)
        forecaster.network.to(run.group.device)
        return forecaster

    def score(model: storage.SavedModel, period: range, *fitters: _Fitter) -> dict[str, Any]:
        forecaster, board = on_device(model), Scoreboard(dataset.windows, model.distribution)
        with run.signals.at_once():
            for forecast in forecaster.forecast(dataset.windows, dataset.origins(period)):
                terms = board.add(forecast, dataset.windows.truth(forecast.steps))
                if diagnostics and period == diagnostics.period:
                    diagnostics.add(forecast, terms)
                for fitter in fitters:
                    fitter.add(forecast)
        return board.summary()

    def shaped(model: storage.SavedModel, period: range) -> DistributionFitter:
        fitter = DistributionFitter(dataset.windows, dataset.origins(period))
        with run.signals.at_once():
            for forecast in on_device(model).forecast(dataset.windows, fitter.origins):
                fitter.add(forecast)
        return fitter

    chosen = {name.removeprefix("network."): weight for name, weight in state.best_weights.items()}
    normal = Distribution.normal(schema.quantiles, len(schema.targets))
    uncalibrated = Calibration.neutral(schema, schema.seen_steps - len(splits.validation))
    calibrator = Calibrator(dataset.windows)
    model = storage.SavedModel(schema, dataset.windows.features, uncalibrated, normal, chosen)
    origins = dataset.origins(splits.validation)
    blender, shaper = BlendFitter(dataset.windows, origins), DistributionFitter(dataset.windows, origins)
    if not np.isnan(tops_of(dataset.windows)).all():
        with run.signals.at_once():
            sample = on_device(model).forecast(dataset.windows, shaper.origins[:: calibrator.spacing])
            uncalibrated = replace(uncalibrated, by_headroom=fit_headroom(dataset.windows, sample))
        model = model._replace(calibration=uncalibrated)
    sharers = [ShareFitter(analogues, dataset.windows, origins)] if analogues else []
    by_split = {"validation": score(model, splits.validation, calibrator, blender, shaper, *sharers)}
    calibration = replace(calibrator.calibration(uncalibrated), fitted_steps=schema.seen_steps)
    if not calibration.bias_gain.all():  # so those errors are not the ones that the model will make
        uncorrected = replace(uncalibrated, bias_gain=calibration.bias_gain)
        shaper = shaped(model._replace(calibration=uncorrected), splits.validation)

    if run.samplers.closing:  # the usual values that the closing steps went with
        dataset = dataset.with_node_state(usual=run.samplers.closing.folds.usual)
    if is_blended(run):
        calibration = replace(calibration, blend=blender.shares(), analogues=sharers[0].fitted() if sharers else None)
    model = storage.SavedModel(schema, dataset.windows.features, calibration, normal, run.network.state_dict())
    # A few weeks hold too few showers, and of one season only.
    longer = shaped(model, range(splits.validation.stop)) if shaper.piles_up.any() else None
    model = revised(model._replace(distribution=shaper.distribution(longer)))
    _save(model, run.folder.path / MODEL)
    if test:
        by_split["test"] = score(model, test)
    run.tracked.retry()  # which gives the run its id, if the store was away
    metrics = _metrics(run, state, by_split)
    return replace(Forecaster.of(model, run.job.backbone), run_folder=run.folder.path, metrics=metrics)


def is_blended(run: TrainingRun) -> bool:
    return run.job.settings.forecast.blend and run.dataset.windows.schema.model.name not in BASELINES


def _metrics(run: TrainingRun, state: State, by_split: dict[str, Any]) -> dict[str, Any]:
    target = run.dataset.windows.schema.targets[0]
    headline = by_split.get("test", by_split["validation"])[target]
    return {
        "target": target,
        "validation": by_split["validation"][target]["model"],
        "test": headline["model"] if "test" in by_split else None,
        "baselines": {name: scores for name, scores in headline.items() if name != "model"},
        "best_baseline": best_baseline(headline),
        "skill_vs_best": skill_vs_best(headline),
        "splits": by_split,
        "steps": state.step,
        "best_step": state.best_step,
        "parameters": sum(weight.numel() for weight in run.network.parameters()),
        "seconds": state.seconds,
        "fingerprint": run.dataset.fingerprint,
        "history": state.history,
        "mlflow_run_id": run.tracked.id,
    }


def _save(model: storage.SavedModel, folder: Path) -> None:
    """Write the model. If the run's disk is full, any other that has room will do."""
    if is_taken(folder):  # as by an earlier try at this run, from the same last checkpoint
        if not _is_saved(model, folder):
            raise InputError(
                f"{folder} is damaged, or is another run's model. Move it away, and resume to have it written again."
            )
        return
    try:
        storage.write(folder, model)
    except (InputError, WriteError) as error:
        for place in (None, "/var/tmp", Path.home(), "/dev/shm"):
            with suppress(OSError, InputError, WriteError):
                refuge = Path(tempfile.mkdtemp(prefix="stforecast-model-", dir=place))
                storage.write(refuge, model)
                break
        else:
            raise WriteError(f"{error} Free some space, and add --resume to carry on from the checkpoint.") from None
        raise WriteError(f"{error} The trained model is saved in {refuge} instead: move it to a safe place.") from None


def _is_saved(model: storage.SavedModel, folder: Path) -> bool:
    """Whether the folder holds this model, by its weights: another processor may give the bands other last digits."""
    try:
        saved = storage.read(folder)
    except InputError:
        return False
    is_alike = saved.schema.model_dump_json() == model.schema.model_dump_json()  # a grid's attributes may be NaN
    return is_alike and all(
        name in saved.weights and torch.equal(saved.weights[name].to(own), own) for name, own in model.weights.items()
    )
