"""Open the MLflow store and its experiment, creating either if need be."""

import sqlite3
from contextlib import nullcontext
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from stforecast.atomic import atomic_write
from stforecast.errors import InputError, redacted
from stforecast.tracking.relocation import follow_move
from stforecast.tracking.store import (
    ARTIFACTS,
    database_file,
    experiment_id,
    experiment_name,
    is_store,
    sqlite_uri,
    tracking_uri,
)
from stforecast.tracking.view import experiment_tags


def connect() -> tuple[MlflowClient, str]:
    """The store, and the id of the experiment to log to."""
    uri, name = tracking_uri(), experiment_name()
    database = database_file(uri)
    try:
        # Processes that create a database or an experiment at the same moment would crash.
        with FileLock(f"{database}.lock") if database else nullcontext():
            if database and not is_store(database):
                with atomic_write(database) as draft:  # one that was killed while its tables were made would never open
                    _create_tables(draft)
            elif database:
                follow_move(database)
            client = MlflowClient(uri)
            if given := experiment_id():
                return client, client.get_experiment(given).experiment_id
            experiment = client.get_experiment_by_name(name)
            while experiment and experiment.lifecycle_stage == "deleted":  # its name stays taken
                name += "+"
                experiment = client.get_experiment_by_name(name)
            if experiment:
                return client, experiment.experiment_id
            artifacts = database.with_name(ARTIFACTS).as_uri() if database else None
            try:
                return client, client.create_experiment(name, artifacts, experiment_tags())
            except MlflowException:  # on a server, another process may have been first
                if experiment := client.get_experiment_by_name(name):
                    return client, experiment.experiment_id
                raise
    except InputError:
        raise
    except Exception as error:  # each kind of store raises its own
        place = database or "MLFLOW_TRACKING_URI"
        raise InputError(
            f"{place}: the MLflow store cannot be opened ({reason_of(error)[:150]}). "
            "Point MLFLOW_TRACKING_URI at one that works, like sqlite:///other.db."
        ) from error


def _create_tables(draft: Path) -> None:
    """Create MLflow's tables in a new file, without the hundreds of waits for the disk that its migrations make."""
    from sqlalchemy import Engine, event  # a remote store does without

    def hurry(connection: object, _: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            file = connection.execute("PRAGMA database_list").fetchone()[2]
            if Path(file) == draft.resolve():
                connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

    event.listen(Engine, "connect", hurry)
    try:
        MlflowClient(sqlite_uri(draft)).get_experiment_by_name(experiment_name())
    finally:
        event.remove(Engine, "connect", hurry)


def reason_of(error: Exception) -> str:
    """The first line of an error, without any secret that the store's address holds."""
    return redacted(str(error).partition("\n")[0])[:300]
