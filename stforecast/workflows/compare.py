"""Train several models with several seeds on the same terms, and rank them among their rivals."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from stforecast.atomic import atomic_write
from stforecast.config.comparison import Entry, Plan, plan_comparison
from stforecast.config.overrides import resolve_call, settings_from_flags
from stforecast.config.own_backbone import Backbone
from stforecast.config.paths import user_path
from stforecast.config.settings import Settings
from stforecast.data.sources import Source
from stforecast.errors import ForecastError
from stforecast.inference.writers import write_tables
from stforecast.reports.leaderboard import Leaderboard
from stforecast.reports.wording import number
from stforecast.training.distributed.slots import plan_slots
from stforecast.workflows.campaign import Campaign, open_campaign
from stforecast.workflows.job import Job
from stforecast.workflows.report import MEMBERS, read_comparison
from stforecast.workflows.rivals import run_rivals, time_models
from stforecast.workflows.run_folder import is_done
from stforecast.workflows.run_record import EVIDENCE, best_effort, read_metrics, record_page
from stforecast.workflows.worker_pool import Failure, run_jobs

if TYPE_CHECKING:
    from stforecast.tracking.runs import Run

log = logging.getLogger(__name__)

LEADERBOARD = "leaderboard.csv"


class Comparison(NamedTuple):
    board: Leaderboard
    failures: dict[str, Failure]  # by the run's folder
    folder: Path

    @property
    def leaderboard(self) -> pd.DataFrame:
        return self.board.table


def compare(
    data: Source | Sequence[Source] | None = None,
    *,
    models: str | Sequence[str | Backbone],
    forecasts: Mapping[str, Source] | None = None,
    origins: int | None = None,
    seeds: int = 3,
    nodes: Source | None = None,
    edges: Source | None = None,
    target: str | Sequence[str] | None = None,
    horizon: str | int | None = None,
    history: str | int | None = None,
    seed: int | None = None,
    devices: int | None = None,
    jobs: int | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    config: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Comparison:
    """Compare, as `stforecast compare` does. A run that fails is in the result's `failures`, and raises nothing.

    `forecasts` are tables of forecasts, or their files, by name. `origins` is how many a slow rival is run on.
    """
    flags = settings_from_flags(data=data, nodes=nodes, edges=edges, target=target, horizon=horizon, history=history)
    flags |= settings_from_flags(seed=seed, devices=devices)
    resolved, tables = resolve_call(flags, config, settings)
    plan = plan_comparison(resolved, models, seeds, None, forecasts, origins)
    return run_comparison(resolved, plan, user_path(out) if out else None, jobs, resume, tables)


def run_comparison(
    settings: Settings,
    plan: Plan,
    out: Path | None,
    jobs: int | None = None,
    resume: bool = False,
    tables: Mapping[str, Any] | None = None,
) -> Comparison:
    entries, rivals = plan
    free = {"model.name": None, "train.seed": None}  # more models and seeds may join later
    fresh = [entry.folder_name for entry in entries if entry.backbone and not resume]
    with open_campaign("compare", settings, tables or {}, out, free, fresh) as campaign:
        folder, run = campaign.folder, campaign.run
        run.set_tags({"models": ", ".join(plan.labels)})
        read = partial(campaign.read, tables or {})  # no copy of the data is held while the models train
        endings = dict(run_rivals(rivals, campaign, cache(read)))  # first, so that a table's fault is soon told
        endings = _train_entries(entries, campaign, jobs, tables or {}) | endings
        failures = {name: failure for name, failure in endings.items() if failure}
        if len(failures) == len(endings):
            name, failure = next(iter(failures.items()))
            raise type(failure)(f"Every member failed. {name}: {failure}")
        time_models([entry for entry in entries if entry.folder_name not in failures], folder, cache(read))
        with atomic_write(folder / MEMBERS) as draft:
            draft.write_text(json.dumps(endings, indent=2, default=str) + "\n")
        comparison = Comparison(read_comparison(folder)[0], failures, folder)
        _record(run, comparison, plan)
    return comparison


def _train_entries(
    entries: Sequence[Entry], campaign: Campaign, jobs: int | None, tables: Mapping[str, Any]
) -> dict[str, Failure | None]:
    folder, logs = campaign.folder, campaign.folder / "logs"
    failures: dict[str, Failure | None] = dict.fromkeys(entry.folder_name for entry in entries)
    waiting = {
        name: Job(entry.settings, folder / name, tables, entry.backbone, resume=True, parent=campaign.run.id)
        for entry, name in zip(entries, failures, strict=True)
        if not is_done(folder / name)
    }
    if finished := len(entries) - len(waiting):
        log.info("%d of the %d members are finished already.", finished, len(entries))
    if waiting:
        slots = plan_slots(entries[0].settings.train, jobs, len(waiting))
        log.info("Training %d members, %d at a time. Their logs are in %s.", len(waiting), len(slots), logs)
        with closing(run_jobs(waiting, logs, slots)) as endings:
            for count, (name, failure) in enumerate(endings, finished + 1):
                failures[name] = failure
                news = f"FAILED. {failure}" if failure else _score(campaign, folder / name)
                log.info("[%d/%d] %s: %s", count, len(entries), name, news)
    lacking = ForecastError(f"It has no {EVIDENCE}. See its log, and delete its folder to train it again.")
    return {name: own or (None if (folder / name / EVIDENCE).exists() else lacking) for name, own in failures.items()}


def _score(campaign: Campaign, folder: Path) -> str:
    campaign.require_same_data(metrics := read_metrics(folder))
    return f"MAE {number((metrics['test'] or metrics['validation'])['mae'], digits=4)} after {metrics['seconds']:.0f} s"


def _record(run: "Run", comparison: Comparison, plan: Plan) -> None:
    board, failures, folder = comparison
    write_tables([board.table.reset_index()], folder / LEADERBOARD)
    header, *rows = ([f"&emsp;{_as_markdown(cell)}" for cell in row] for row in board.text_rows())  # the UI pads none
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    run.retry()
    run.describe(f"{_as_markdown(' '.join([board.verdict(), *board.findings()]))}\n\n{table}")
    run.set_tags({"leader": board.table.index[0], "failed_members": str(len(failures))})
    run.log_metrics({f"mae/{name.replace('/', '_')}": mae for name, mae in board.table.mae.items()})
    best, split = board.table.iloc[0], board.leader.split
    scores = {f"{split}/{name}": best[name] for name in ("mae", "skill_vs_best", "coverage")}
    run.log_metrics({"validation/mae": best.validation_mae} | scores)
    leaders = [entry.folder_name for entry in plan.entries if entry.label == best.name]
    leaders += [rival.folder_name for rival in plan.rivals if rival.label == best.name]
    run.mark_members(dict.fromkeys(leaders, "best") | dict.fromkeys(failures, "failed"))
    run.log_path(folder / LEADERBOARD)
    with best_effort("The report"):
        from stforecast.reports.comparison import comparison_page  # Altair is slow to load

        record_page(run, comparison_page(board, {name: str(own) for name, own in failures.items()}), folder)


def _as_markdown(text: str) -> str:
    """The text with nothing left in it that marks anything up, since a rival's name is the user's."""
    return re.sub(r"[\\`*_\[\]<>|&~#$@]|:(?=//)|(?<=www)\.", lambda mark: f"&#{ord(mark[0])};", text)
