"""Draw the report of a finished run or comparison from its folder alone."""

import logging
from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from stforecast.config.comparison import RIVAL_PREFIX, entry_name, model_label, rival_name
from stforecast.config.overrides import resolve
from stforecast.config.paths import user_path
from stforecast.data.names import require_names
from stforecast.errors import InputError
from stforecast.inference import storage
from stforecast.reports.evidence import Evidence, RunRecord
from stforecast.reports.files import check_page
from stforecast.reports.leaderboard import Leaderboard, Record, rank
from stforecast.reports.rival_record import RIVAL, RivalRecord
from stforecast.workflows.identity import terms_of
from stforecast.workflows.rivals import read_costs
from stforecast.workflows.run_folder import CONFIG, METRICS, MODEL
from stforecast.workflows.run_record import EVIDENCE, REPORT, companions_of_evidence, on_the_runs_clock, read_metrics

if TYPE_CHECKING:
    from stforecast.reports.pages import Page

log = logging.getLogger(__name__)

MEMBERS = "members.json"  # of a comparison: each member's folder, with null or the cause of its failure
_MEMBERS = TypeAdapter(dict[str, str | None])
_OF_ONE_ENTRY = ("model.name", "train.seed", "graph.kind")


def report(
    folder: str | PathLike[str] | None = None, *, target: str | None = None, out: str | PathLike[str] | None = None
) -> Path:
    """Write the report of a run or a comparison, by default the latest under `runs/`, and return its path.

    A page has every target, and opens on `target`. A picture has that one alone.
    """
    source = user_path(folder) if folder else _latest()
    path = user_path(out) if out else source / REPORT
    check_page(path if out else None, "report", "--out")
    page = report_page(source, target)
    is_replaced = target and not out and path.exists()
    page.write(path)
    if is_replaced:
        log.warning("%s was written again. It has every target, and now opens on %r.", path, target)
    return path


def read_run(folder: Path) -> RunRecord:
    evidence, parts = Evidence.load(folder / EVIDENCE, companions_of_evidence(folder)), storage.read(folder / MODEL)
    nodes, metrics = parts.features.nodes, read_metrics(folder)
    schema = on_the_runs_clock(parts.schema, metrics)
    return RunRecord(resolve(folder / CONFIG), schema, nodes.graph, metrics, evidence, nodes.leaders)


def read_comparison(folder: Path) -> tuple[Leaderboard, dict[str, str]]:
    """The leaderboard, and why each member that is not in it failed."""
    try:
        entries = _MEMBERS.validate_json((folder / MEMBERS).read_bytes())
    except ValidationError:
        entries = {}
    records = {name: _read_entry(folder / name) for name, cause in entries.items() if cause is None}
    if not records:
        raise InputError(f"{folder / MEMBERS}: the file is damaged. Run the comparison again.")
    runs, (first, *_) = defaultdict(list), records
    for name, record in records.items():
        label = record.label if isinstance(record, RivalRecord) else model_label(record.settings)
        if name != (rival_name(label) if isinstance(record, RivalRecord) else entry_name(record.settings)):
            raise InputError(f"{folder / name} holds another member. Delete it, and run the comparison again.")
        if not _had_same_terms(record, records[first]):
            raise InputError(
                f"{folder}: {first} and {name} had other data or settings. Delete the one that does not belong here, "
                "and run the comparison again."
            )
        runs[label].append(record)
    return rank(runs, read_costs(folder)), {name: cause for name, cause in entries.items() if cause}


def _read_entry(folder: Path) -> Record:
    return RivalRecord.load(folder / RIVAL) if folder.name.startswith(RIVAL_PREFIX) else read_run(folder)


def _had_same_terms(*records: Record) -> bool:
    """A rival shares the data, the split and the horizon, and a trained model all settings and origins too."""

    def terms(own: Record) -> list[object]:
        shared = [own.metrics["fingerprint"], own.metrics["target"], own.schema.horizon, *own.evidence.split_stops]
        if any(isinstance(record, RivalRecord) for record in records):
            return shared
        return [*shared, terms_of(own.settings) | dict.fromkeys(_OF_ONE_ENTRY), own.evidence.origins.tolist()]

    return all(terms(record) == terms(records[0]) for record in records)


def report_page(folder: Path, target: str | None = None) -> "Page":
    from stforecast.reports.comparison import comparison_page  # Altair is slow to load
    from stforecast.reports.run import run_page

    if (folder / MEMBERS).is_file():
        if target:
            raise InputError("A comparison is of its first target. Leave --target out, or name a member's folder.")
        return comparison_page(*read_comparison(folder))
    if not (folder / METRICS).is_file():
        raise InputError(f"{folder}: there is no finished run or comparison here. Name the folder of one.")
    record = read_run(folder)
    (target,) = require_names(str(folder), "--target", [target or record.metrics["target"]], record.schema.targets)
    return run_page(record, target)


def _latest() -> Path:
    if not (found := [*Path("runs").glob(f"*/{METRICS}"), *Path("runs").glob(f"*/{MEMBERS}")]):
        raise InputError("There is no finished run under runs/. Train first, or name the folder of one.")
    return max(found, key=lambda path: path.stat().st_mtime).parent
