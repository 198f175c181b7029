"""From the trainer's last state to a calibrated, saved and scored Forecaster."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stforecast.atomic import is_taken
from stforecast.errors import InputError, WriteError
from stforecast.features.dataset import Examples
from stforecast.inference.calibration import Calibration, Calibrator
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.scoreboard import Scoreboard
from stforecast.models.baselines import BASELINES
from stforecast.reports.evidence import Diagnostics
from stforecast.training.checkpoints import State
from stforecast.training.sampler import ClosingFeed, WindowsFeed
from stforecast.training.signals import Signals
from stforecast.training.task import Task
from stforecast.workflows.run_folder import MODEL


def finish(
    forecaster: Forecaster,
    task: Task,
    state: State,
    feed: WindowsFeed,
    folder: Path,
    diagnostics: Diagnostics | None,
    signals: Signals,
) -> None:
    """The `task` holds the forecaster's network. The model is on disk before the test period is looked at."""
    examples = feed.examples
    task.load_state_dict(state.best_weights)
    with signals.at_once():
        by_split = {"validation": _calibrate(forecaster, examples, diagnostics)}

    task.load_state_dict(state.final_weights)
    if isinstance(feed, ClosingFeed):
        forecaster.statistics = examples.windows.statistics = replace(forecaster.statistics, profile=feed.profile)
    _save(forecaster, folder / MODEL)

    if examples.splits.test:
        with signals.at_once():
            by_split["test"] = score_period(forecaster, examples, examples.splits.test, diagnostics)
    target = forecaster.schema.targets[0]
    headline = by_split.get("test", by_split["validation"])[target]
    forecaster.run_folder = folder
    forecaster.metrics = {
        "target": target,
        "validation": by_split["validation"][target]["model"],
        "test": headline["model"] if "test" in by_split else None,
        "baselines": {name: headline[name] for name in BASELINES},
        "splits": by_split,
        "steps": state.step,
        "best_step": state.best_step,
        "parameters": sum(weight.numel() for weight in task.parameters()),
        "seconds": state.seconds,
        "fingerprint": examples.fingerprint,
        "history": state.history,
    }


def _calibrate(forecaster: Forecaster, examples: Examples, diagnostics: Diagnostics | None) -> dict[str, Any]:
    """Fit the bands on the validation period, which the weights must not have been fitted to, and score it.

    These scores' bands rest only on what came before each origin.
    """
    forecaster.calibration = Calibration.neutral(forecaster.schema, examples.splits.train.stop)
    calibrator = Calibrator(examples.windows)
    scores = score_period(forecaster, examples, examples.splits.validation, diagnostics, calibrator)
    forecaster.calibration = Calibration(calibrator.stretch(), examples.splits.validation.stop)
    return scores


def _save(forecaster: Forecaster, folder: Path) -> None:
    """If the run's disk is full, any other that has room will do."""
    if is_taken(folder):  # as by an earlier try at this run, from the same last checkpoint
        if not forecaster.is_saved_in(folder):
            raise InputError(
                f"{folder} is damaged, or is another run's model. Move it away, and resume to have it written again."
            )
        return
    try:
        forecaster.save(folder)
    except (InputError, WriteError) as error:
        for place in (None, "/var/tmp", Path.home(), "/dev/shm"):
            with suppress(OSError, InputError, WriteError):
                refuge = Path(tempfile.mkdtemp(prefix="stforecast-model-", dir=place))
                forecaster.save(refuge)
                break
        else:
            raise WriteError(f"{error} Free some space, and add --resume to carry on from the checkpoint.") from None
        raise WriteError(f"{error} The trained model is saved in {refuge} instead: move it to a safe place.") from None


def score_period(
    forecaster: Forecaster,
    examples: Examples,
    period: range,
    diagnostics: Diagnostics | None,
    calibrator: Calibrator | None = None,
) -> dict[str, Any]:
    board = Scoreboard(examples.windows)
    for forecast in forecaster.forecast(examples.windows, examples.origins(period)):
        terms = board.add(forecast, examples.truth(forecast.steps))
        if diagnostics and period == diagnostics.period:
            diagnostics.add(forecast, terms)
        if calibrator:
            calibrator.add(forecast)
    return board.summary()
