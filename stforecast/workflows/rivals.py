"""A comparison's rivals, and the cost of each model's forecast. Both are run in this process, one at a time."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import TypeAdapter

from stforecast.atomic import atomic_write
from stforecast.config.comparison import Entry, RivalEntry
from stforecast.errors import ForecastError, InputError
from stforecast.evaluation.scores import best_baseline, skill, skill_vs_best
from stforecast.features.dataset import WindowDataset
from stforecast.features.folds import OutOfFoldWindows
from stforecast.features.windows import Windows
from stforecast.inference.baselines import week_of
from stforecast.inference.forecaster import Forecaster
from stforecast.reports.rival_record import RIVAL, OriginErrors, RivalRecord
from stforecast.reports.wording import number
from stforecast.rivals.rival import Rival, simple_rule
from stforecast.rivals.scoring import sample_origins, score_rival, time_forecasts
from stforecast.rivals.tables import read_forecasts
from stforecast.tracking.runs import tracked_run
from stforecast.workflows.campaign import Campaign
from stforecast.workflows.identity import digest
from stforecast.workflows.run_folder import MODEL
from stforecast.workflows.run_record import best_effort, job_name
from stforecast.workflows.worker_pool import Failure

if TYPE_CHECKING:
    from stforecast.tracking.runs import Run

log = logging.getLogger(__name__)

_COSTS = "costs.json"  # the seconds of one forecast, by trained model


def run_rivals(
    rivals: Sequence[RivalEntry], campaign: Campaign, read: Callable[[], WindowDataset]
) -> Iterator[tuple[str, Failure | None]]:
    """Score each rival that is not finished yet, and yield every one's folder with its failure if any."""
    for entry in rivals:
        path, failure = campaign.folder / entry.folder_name / RIVAL, None
        finished, key = _finished(entry, path, campaign), f"{campaign.key}-{digest(entry.label)}"
        name = f"{entry.label} · {job_name(campaign.settings, (finished or read().windows).schema)}"
        try:
            with tracked_run(key, False, name, {"run_folder": str(path.parent)}, campaign.run.id) as run:
                if not finished:
                    _score(entry, campaign, read()).save(path)
                _track(run, record := RivalRecord.load(path), path)
        except (InputError, ForecastError) as error:
            failure = error
        except Exception as error:  # another project's code may raise anything
            failure = ForecastError(f"{type(error).__name__}: {error}")
        news = f"FAILED. {failure}" if failure else "finished already" if finished else _news(record)
        log.info("%s: %s", entry.label, news)
        yield entry.folder_name, failure


def time_models(entries: Sequence[Entry], folder: Path, read: Callable[[], WindowDataset]) -> None:
    """Note the cost of one forecast for each trained model that lacks one, measured as a rival's is."""
    costs = read_costs(folder)
    for entry in entries:
        if entry.label not in costs:
            with best_effort(f"The timing of {entry.label}"):
                model, dataset = Forecaster.load(folder / entry.folder_name / MODEL, entry.backbone), read()
                windows = Windows(dataset.windows.panel, model.schema, model.features)
                costs[entry.label] = time_forecasts(partial(_forecast, model, windows), _scored_origins(dataset))
                with atomic_write(folder / _COSTS) as draft:
                    draft.write_text(json.dumps(costs, indent=2) + "\n")


def read_costs(folder: Path) -> dict[str, float]:
    with suppress(OSError, ValueError):
        return TypeAdapter(dict[str, float]).validate_json((folder / _COSTS).read_bytes())
    return {}


def _forecast(model: Forecaster, windows: Windows, origins: np.ndarray) -> object:
    return list(model.forecast(windows, origins))


def _scored_origins(dataset: WindowDataset) -> np.ndarray:
    return dataset.origins(dataset.splits.test or dataset.splits.validation)


def _key(entry: RivalEntry, campaign: Campaign) -> str:
    """A digest of all that decides a rival's scores. A model's folder may have been written anew."""
    files = sorted(Path(entry.source).glob("*")) if entry.kind == "chronos" else []
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    return digest([campaign.key, entry.label, entry.kind, entry.origins, campaign.settings.train.seed, stamps])


def _finished(entry: RivalEntry, path: Path, campaign: Campaign) -> RivalRecord | None:
    """The rival's earlier record, if that still holds. A table may have changed, so it is always read again."""
    with suppress(InputError):
        if entry.kind != "table" and (record := RivalRecord.load(path)).key == _key(entry, campaign):
            return record
    return None


def _score(entry: RivalEntry, campaign: Campaign, dataset: WindowDataset) -> RivalRecord:
    started, schema = time.perf_counter(), dataset.windows.schema
    windows = dataset.windows
    if dataset.splits.test and campaign.settings.train.closing_share:  # the baselines that a trained model meets
        windows = windows.with_node_state(usual=OutOfFoldWindows(dataset, dataset.splits.validation.stop).usual)
    rival = _build(entry, dataset, windows, campaign.settings.train.seed)
    seconds, scored = time.perf_counter() - started, score_rival(rival, windows)
    if not scored.scores["model"]["count"]:
        raise InputError(f"Its origins have no reading of {schema.targets[0]!r} to score.")
    metrics = {
        "target": schema.targets[0],
        "fingerprint": dataset.fingerprint,
        "parameters": rival.parameters,
        "seconds": seconds if entry.kind == "lightgbm" else math.nan,
        "forecast_seconds": math.nan if entry.kind == "table" else scored.forecast_seconds,
        "period_origins": len(_scored_origins(dataset)),
        "scores": scored.scores,
    }
    stops = np.array([period.stop for period in dataset.splits])
    errors = OriginErrors(stops, rival.origins, scored.origin_error[:, None], scored.origin_weight[:, None])
    return RivalRecord(entry.label, _key(entry, campaign), campaign.settings, schema, metrics, errors)


def _build(entry: RivalEntry, dataset: WindowDataset, windows: Windows, seed: int) -> Rival:
    origins = _scored_origins(dataset)
    if entry.kind == "table":
        return read_forecasts(entry.source, entry.label, windows, origins)
    if entry.kind == "lightgbm":
        from stforecast.rivals.boosting import fit_lightgbm

        log.info("Fitting lightgbm.")
        return fit_lightgbm(dataset, origins, seed)
    if entry.kind == "chronos":
        from stforecast.rivals.pretrained import load_chronos

        sample = sample_origins(origins, len(windows.schema.nodes), entry.origins)
        log.info("Running %s on %d of the %d origins (--origins).", entry.source, len(sample), len(origins))
        return load_chronos(entry.source, windows, sample, seed)
    if entry.label == "last-week" and not week_of(windows):
        raise InputError("last-week needs dated readings whose step divides a week. Leave it out of --models.")
    return simple_rule(entry.label, windows, origins)


def _news(record: RivalRecord) -> str:
    count, total = len(record.evidence.origins), record.metrics["period_origins"]
    sample = f" on {count:,} of the {total:,} origins" * (count < total)
    return f"MAE {number(record.scores['model']['mae'], digits=4)}{sample}"


def _track(run: "Run", record: RivalRecord, path: Path) -> None:
    """Log the scores under the names that a trained model's have."""
    scores, metrics = record.scores, record.metrics
    names = {name: value for name, value in scores["model"].items() if name != "count"}
    names |= {f"{name}/mae": own["mae"] for name, own in scores.items() if name != "model"}
    names |= {"skill": skill(scores["model"]["mae"], scores["persistence"]["mae"])}
    names |= {"skill_vs_best": skill_vs_best(scores), "origins": len(record.evidence.origins)}
    costs = {f"cost/{name}": metrics[name] for name in ("parameters", "seconds", "forecast_seconds")}
    run.log_parameters({"model.name": record.label, "data.fingerprint": metrics["fingerprint"]})
    run.log_metrics({f"{record.split}/{name}": value for name, value in names.items()} | costs)
    run.set_tags({"rival": "true", "best_baseline": best_baseline(scores)})
    run.log_path(path)
