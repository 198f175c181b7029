"""Point a store that was moved or copied at the artifacts that came with it. MLflow records absolute paths."""

import logging
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from stforecast.tracking.store import ARTIFACTS, select
from stforecast.tracking.view import VIEW_TAG

log = logging.getLogger(__name__)

_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_LOCAL = re.compile(rf"(file://)?(/(?:.*/)?){ARTIFACTS}(/.*)?")


class _Location(NamedTuple):
    """A folder of artifacts, as a cell of the store names it."""

    table: str
    column: str
    text: str
    project: Path  # the folder that holds mlruns/
    rest: Path  # the way from there

    def has_come_to(self, project: Path) -> bool:
        """Whether each of its files has a namesake in that project. After a move it has none left."""
        files = (file for file in (self.project / self.rest).rglob("*") if file.is_file())
        return all((project / file.relative_to(self.project)).exists() for file in files)

    def update_to(self, project: Path) -> tuple[str, tuple[str, ...]]:
        path = project / self.rest
        text = path.as_uri() if self.text.startswith("file:") else str(path)
        return f"UPDATE {self.table} SET {self.column} = ? WHERE {self.column} = ?", (text, self.text)


def follow_move(database: Path) -> None:
    """Rewrite the store's paths, where its folder has changed. No file is touched, and none gets out of reach.

    Artifacts are named by their run's or model's id. To find one beside the store proves that its `mlruns/` came along,
    and is not one that the user keeps elsewhere. What is whole only in the former place goes on being read there.
    """
    here = database.parent
    try:
        foreign = [own for table, column in _COLUMNS for own in _elsewhere(database, table, column)]
        former = {own.project for own in foreign if (here / own.rest).exists()}
        moved = [own for own in foreign if own.project in former and own.has_come_to(here)]
        made_by_us = f"experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = '{VIEW_TAG}')"
        former |= {own.project for own in _elsewhere(database, "experiments", "artifact_location", made_by_us)}
        moved += [own for own in _elsewhere(database, "experiments", "artifact_location") if own.project in former]
        stopped = _elsewhere(database, "runs", "artifact_uri", "status != 'FINISHED'")  # which may have no artifact yet
        moved += [own for own in stopped if own.project in former and own.has_come_to(here)]
        if not moved:
            return
        updates = [own.update_to(here) for own in moved] + _run_folder_updates(database, former)
        with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
            for update in updates:
                connection.execute(*update)
    except (OSError, sqlite3.Error) as error:
        log.warning("%s names artifacts in another folder, and could not be pointed at its own (%s).", database, error)
        return
    log.info("The MLflow store has come from %s. It now uses %s.", moved[0].project, here / ARTIFACTS)
    if left := [own for own in set(foreign) - set(moved) if own.project in former]:
        log.warning("Some artifacts did not come along, and are still read from %s.", left[0].project / ARTIFACTS)


def _elsewhere(database: Path, table: str, column: str, condition: str = "1") -> list[_Location]:
    """The column's locations that are on this machine, in an `mlruns/` other than the one beside the store."""
    if not select(database, "SELECT 1 FROM pragma_table_info(?) WHERE name = ?", table, column):  # an older MLflow's
        return []
    found = []
    for (text,) in select(database, f"SELECT DISTINCT {column} FROM {table} WHERE {column} NOT NULL AND {condition}"):
        if match := _LOCAL.fullmatch(unquote(text) if text.startswith("file:") else text):
            found.append(_Location(table, column, text, Path(match[2]), Path(ARTIFACTS + (match[3] or ""))))
    others = {own for own in {own.project for own in found} if own.resolve() != database.parent.resolve()}
    return [own for own in found if own.project in others]


def _run_folder_updates(database: Path, former: set[Path]) -> list[tuple[str, tuple[str, ...]]]:
    folders = [Path(text) for (text,) in select(database, "SELECT DISTINCT value FROM tags WHERE key = 'run_folder'")]
    return [
        ("UPDATE tags SET value = ? WHERE key = 'run_folder' AND value = ?", (str(new), str(old)))
        for project in former
        for old in folders
        if old.is_relative_to(project) and (new := database.parent / old.relative_to(project)).exists()
    ]
