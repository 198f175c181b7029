"""Where runs are tracked. This module does not import MLflow, which is slow to load."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from stforecast.errors import InputError

ARTIFACTS = "mlruns"  # beside a SQLite store


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(Path("mlflow.db").absolute())


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "stforecast"


def experiment_id() -> str | None:
    """The experiment that the environment names by its id, as `mlflow run` and `mlflow.set_experiment` do."""
    return None if os.environ.get("MLFLOW_EXPERIMENT_NAME") else os.environ.get("MLFLOW_EXPERIMENT_ID") or None


def sqlite_uri(file: Path) -> str:
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")


def database_file(uri: str) -> Path | None:
    """The file behind a SQLite store; None for a server."""
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).absolute()


def select(database: Path, query: str, *values: str) -> list[tuple]:
    """The rows of a query, read directly: MLflow would add its tables to another program's file, or retry for long."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True, timeout=30)) as connection:
            return connection.execute(query, values).fetchall()
    except sqlite3.Error as error:
        raise InputError(
            f"{database}: the file is damaged, or is another database ({error}). Restore it, or move it away."
        ) from None


def is_store(database: Path) -> bool:
    """Whether the file holds an MLflow store. A missing or empty one does not, and anything else is refused."""
    is_written = database.exists() and database.stat().st_size > 0
    return is_written and bool(select(database, "SELECT count(*) FROM experiments"))
