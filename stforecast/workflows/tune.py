"""Search for better settings with Optuna, on the validation period alone."""

import gc
import logging
import math
from collections.abc import Hashable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import optuna
import pandas as pd
from optuna.trial import FrozenTrial, TrialState

from stforecast.atomic import atomic_write
from stforecast.config.overrides import resolve_call, settings_from_flags, to_yaml, with_overrides
from stforecast.config.own_backbone import Backbone, name_and_backbone, require_backbone
from stforecast.config.paths import user_path
from stforecast.config.search_space import Space, Span, search_space
from stforecast.config.settings import Settings
from stforecast.data.sources import Source
from stforecast.errors import ForecastError, InputError, Pruned, WriteError, quiet
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.writers import write_tables
from stforecast.tracking.store import select, sqlite_uri
from stforecast.training.hardware import choose_device
from stforecast.workflows.campaign import Campaign, open_campaign
from stforecast.workflows.job import Job
from stforecast.workflows.results import calibrate_save_score
from stforecast.workflows.run_record import record_results
from stforecast.workflows.training_run import TrainingRun, run_job

log = logging.getLogger(__name__)

BEST, TRIALS, STUDY = "best.yaml", "trials.csv", "study.db"
_SCORE = "val/loss"  # of every target and every quantile, where an MAE is of one
_RANDOM_TRIALS = 6
_TRIALS_BEFORE_PRUNING = 3
_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


class Tuning(NamedTuple):
    best: dict[str, Any]  # the searched settings, under their dotted names
    trials: pd.DataFrame  # best first
    config: Path  # all settings, for `train`


def tune(
    data: Source | Sequence[Source] | None = None,
    *,
    trials: int = 20,
    search: Mapping[str, Any] | None = None,
    nodes: Source | None = None,
    edges: Source | None = None,
    target: str | Sequence[str] | None = None,
    horizon: str | int | None = None,
    history: str | int | None = None,
    model: str | Backbone | None = None,
    seed: int | None = None,
    devices: int | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Tuning:
    """Search, as `stforecast tune` does. `search` is like {"model.hidden": [16, 32], "model.dropout": "0..0.4"}."""
    name, backbone = name_and_backbone(model)
    flags = settings_from_flags(data=data, nodes=nodes, edges=edges, target=target, horizon=horizon, history=history)
    flags |= settings_from_flags(model=name, seed=seed, devices=devices)
    resolved, tables = resolve_call(flags, config, settings)
    space = search_space(resolved, search or {}, fixed=settings or {})
    return run_tuning(resolved, space, trials, user_path(out) if out else None, backbone, resume, tables)


def run_tuning(
    settings: Settings,
    space: Space,
    trials: int,
    out: Path | None,
    backbone: Backbone | None = None,
    resume: bool = False,
    tables: Mapping[str, Any] | None = None,
) -> Tuning:
    """Run the search. `trials` counts those of earlier calls too."""
    if trials < 1:
        raise InputError("A search needs a trial at least, like --trials 20.")
    choose_device(settings.train)
    require_backbone(settings.model.name, backbone)
    searched = {
        f"search.{key}": f"{own.low}..{own.high}" if isinstance(own, Span) else own for key, own in space.items()
    }
    fresh = ["trial-*"] if backbone and not resume else []
    with (
        open_campaign("tune", settings, tables or {}, out, searched, fresh) as campaign,
        quiet("optuna", logging.ERROR),
    ):
        study = _open_study(campaign.folder / STUDY, campaign.key)
        if finished := len(_ended(study)):
            log.info("%d trials are finished already.", finished)
        for number in range(finished + 1, trials + 1):
            trial = _ask(study, number, campaign.settings, space)
            own, folder = with_overrides(settings, trial.params), campaign.folder / _folder_name(number)
            job = Job(own, folder, tables, backbone, resume=True, parent=campaign.run.id, prefix=f"trial {number} · ")
            trial.set_user_attr("number", number)
            news = _try(study, trial, job, campaign)
            log.info("[%d/%d] %s: %s", number, trials, _spelled(trial.params), news)
            if (so_far := _save(study, settings, campaign.folder)) and number < trials:
                _record(campaign, so_far)
            gc.collect()  # a finished trainer is in cycles, and holds a copy of the data
        tuning = _save(study, settings, campaign.folder)
        if tuning is None:
            first = _ended(study)[0].user_attrs
            (campaign.folder / STUDY).unlink()  # so that the same command tries again, once the cause is mended
            raise (InputError if first["is_input"] else ForecastError)(f"No trial has finished. {first['cause']}")
        _record(campaign, tuning)
        campaign.run.log_metrics({"tune/best_loss": tuning.trials.loss.sort_index().cummin().ffill().tolist()})
        for name in (BEST, TRIALS):
            campaign.run.log_path(campaign.folder / name)
    return tuning


def _open_study(path: Path, name: str) -> optuna.Study:
    if not path.exists():
        with atomic_write(path) as draft:  # one that was killed while its tables were made would never open
            optuna.create_study(storage=sqlite_uri(draft), study_name=name)
    if select(path, "SELECT study_name, (SELECT * FROM pragma_quick_check) FROM studies") != [(name, "ok")]:
        raise InputError(f"{path}: the file is damaged, or is of another search. Restore it, or move it away.")
    study = optuna.load_study(storage=sqlite_uri(path), study_name=name)
    for trial in study.get_trials(states=[TrialState.RUNNING]):  # the folder is ours alone, so its process is gone
        study.tell(trial.number, state=TrialState.FAIL)
    return study


def _ended(study: optuna.Study) -> list[FrozenTrial]:
    """The trials that have ended. An interrupted one does not count: it is asked for again."""
    trials = study.get_trials(states=list(_STATES))
    return [trial for trial in trials if trial.state != TrialState.FAIL or "cause" in trial.user_attrs]


def _ask(study: optuna.Study, number: int, settings: Settings, space: Space) -> optuna.Trial:
    """The next trial. The same past gives the same settings, so an interrupted one goes on from its checkpoint."""
    seed = (settings.train.seed * 10_007 + number) % 2**32
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    longest = max((trial.last_step or 0 for trial in _ended(study)), default=0)
    study.pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, n_warmup_steps=longest // 3)
    if number == 1 and not study.get_trials(states=[TrialState.WAITING]):
        given = settings.flat()  # come first, so that the search cannot end on anything worse
        study.enqueue_trial({key: given[key] for key, own in space.items() if _holds(own, given[key])})
    return study.ask({key: _distribution(own) for key, own in space.items()})


def _holds(choices: Span | list[Any], value: Any) -> bool:
    if isinstance(choices, Span):
        return isinstance(value, int | float) and choices.low <= value <= choices.high
    return value in choices


def _distribution(choices: Span | list[Any]) -> optuna.distributions.BaseDistribution:
    if not isinstance(choices, Span):
        return optuna.distributions.CategoricalDistribution(choices)
    if isinstance(choices.low, int):
        return optuna.distributions.IntDistribution(choices.low, int(choices.high), choices.is_logarithmic)
    return optuna.distributions.FloatDistribution(choices.low, choices.high, choices.is_logarithmic)


def _try(study: optuna.Study, trial: optuna.Trial, job: Job, campaign: Campaign) -> str:
    """Run a trial, and say how it ended. It takes no closing steps, is not tested, and gets no report."""

    def prune_if_behind(scores: dict[str, float]) -> None:
        trial.report(scores[_SCORE], step := int(scores["step"]))
        if trial.should_prune():
            raise Pruned(f"pruned at step {step}")

    def train_and_validate(run: TrainingRun) -> Forecaster:
        forecaster = calibrate_save_score(run, run.fit(prune_if_behind), test=range(0), diagnostics=None)
        record_results(run.tracked, forecaster, run.folder.path, as_pyfunc=False)
        run.tracked.log_metrics({"tune/loss": _loss(forecaster.metrics)})
        return forecaster

    try:
        with quiet("stforecast", logging.ERROR):  # or every trial would repeat the notices about the data
            metrics = run_job(job, train_and_validate, closing=False).metrics
    except Pruned as pruned:
        study.tell(trial, state=TrialState.PRUNED)
        return str(pruned)
    except WriteError:  # no fault of these settings
        raise
    except (InputError, ForecastError) as error:
        trial.set_user_attr("cause", str(error))
        trial.set_user_attr("is_input", isinstance(error, InputError))
        study.tell(trial, state=TrialState.FAIL)
        return f"FAILED. {error}"
    campaign.require_same_data(metrics)
    loss, mae = _loss(metrics), metrics["validation"]["mae"]
    trial.set_user_attr("mae", mae)
    study.tell(trial, loss)
    return f"loss {loss:.4g}, MAE {mae:.4g}" + " (the best so far)" * (study.best_trial.number == trial.number)


def _loss(metrics: Mapping[str, Any]) -> float:
    """What trials are ranked by: the loss of the weights that were kept. The curve's last point may be higher."""
    return min(scores[_SCORE] for scores in metrics["history"])


def _record(campaign: Campaign, tuning: Tuning) -> None:
    """Show the state of the search in MLflow: the best trial's scores on the parent, and each trial's outcome."""
    trials, run = tuning.trials, campaign.run
    outcomes = trials.state[trials.state != "complete"].to_dict() | {trials.index[0]: "best"}
    run.retry()
    run.mark_members({_folder_name(number): outcome for number, outcome in outcomes.items()})
    run.describe(f"Trial {trials.index[0]} is the best: `{_spelled(tuning.best)}`.")
    run.log_metrics({"tune/loss": trials.loss.iloc[0], "validation/mae": trials.mae.iloc[0]})


def _folder_name(number: Hashable) -> str:
    return f"trial-{number:03}"


def _save(study: optuna.Study, settings: Settings, folder: Path) -> Tuning | None:
    if not study.get_trials(states=[TrialState.COMPLETE]):
        return None
    rows = [
        {
            "trial": trial.user_attrs["number"],
            "state": _STATES[trial.state],
            "loss": trial.value if trial.state == TrialState.COMPLETE else math.nan,
            "mae": trial.user_attrs.get("mae", math.nan),
            **trial.params,
        }
        for trial in _ended(study)
    ]
    trials = pd.DataFrame(rows).sort_values(["loss", "trial"]).set_index("trial")
    write_tables([trials.reset_index()], folder / TRIALS)
    with atomic_write(folder / BEST) as draft:
        draft.write_text(to_yaml(with_overrides(settings, study.best_params)), encoding="utf-8")
    return Tuning(study.best_params, trials, folder / BEST)


def _spelled(chosen: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key.partition('.')[2]}={f'{value:.3g}' if isinstance(value, float) else value}"
        for key, value in chosen.items()
    )
