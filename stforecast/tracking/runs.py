"""Record a training run in MLflow, and fetch a recorded model."""

import json
import logging
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from stforecast.errors import InputError
from stforecast.tracking.store import database_file, tracking_uri

logging.getLogger("mlflow").setLevel(logging.WARNING)

_LONGEST_PARAMETER = 6000


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self.id = client, run_id

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in parameters.items()}
        self._client.log_batch(self.id, params=[Param(key, text[:_LONGEST_PARAMETER]) for key, text in texts.items()])

    def log_metrics(self, metrics: Mapping[str, float | list[float]], step: int = 0) -> None:
        """A list is logged as a curve over the steps 1, 2, …"""
        now = int(time.time() * 1000)
        points = [
            Metric(re.sub(r"[^\w/-]", "_", name)[:250], value, now, at)
            for name, values in metrics.items()
            for at, value in (enumerate(values, 1) if isinstance(values, list) else [(step, values)])
            if not math.isnan(value)
        ]
        self._client.log_batch(self.id, metrics=points)

    def log_path(self, path: Path) -> None:
        self._client.log_artifact(self.id, str(path))


def connect() -> tuple[MlflowClient, str]:
    """Open the store, creating it if need be, and return it with the id of the experiment to log to."""
    uri = tracking_uri()
    database = database_file(uri)
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "stforecast"
    try:
        # Processes that create a database or an experiment at the same moment would crash.
        with FileLock(f"{database}.lock") if database else nullcontext():
            client = MlflowClient(uri)
            experiment = client.get_experiment_by_name(name)
            while experiment and experiment.lifecycle_stage == "deleted":  # its name stays taken
                name += "+"
                experiment = client.get_experiment_by_name(name)
            if experiment:
                return client, experiment.experiment_id
            artifacts = database.with_name("mlruns").as_uri() if database else None
            return client, client.create_experiment(name, artifacts)
    except Exception as error:  # each kind of store raises its own
        place = database or "MLFLOW_TRACKING_URI"
        raise InputError(
            f"{place}: the MLflow store cannot be opened ({str(error).splitlines()[0]}). "
            "Point MLFLOW_TRACKING_URI at one that works, like sqlite:///other.db."
        ) from error


@contextmanager
def tracked_run(store: tuple[MlflowClient, str], name: str, tags: Mapping[str, str]) -> Iterator[Run]:
    """A run that ends as FINISHED, FAILED or KILLED, as the block does."""
    client, experiment = store
    run_id = client.create_run(experiment, tags=dict(tags), run_name=name).info.run_id
    try:
        yield Run(client, run_id)
    except Exception as error:
        client.set_tag(run_id, "failure", str(error)[:1000])
        client.set_terminated(run_id, "FAILED")
        raise
    except BaseException:
        client.set_terminated(run_id, "KILLED")
        raise
    client.set_terminated(run_id, "FINISHED")


def download_model(uri: str, folder: Path) -> Path:
    """Fetch `runs:/ID/model`."""
    store = tracking_uri()
    database = database_file(store)
    if database and not database.exists():
        raise InputError(
            f"{uri}: there is no MLflow store at {database}. Set MLFLOW_TRACKING_URI to the one with the run."
        )
    run_id, _, path = uri.removeprefix("runs:/").partition("/")
    try:
        return Path(download_artifacts(run_id=run_id, artifact_path=path, dst_path=str(folder), tracking_uri=store))
    except (MlflowException, OSError) as error:
        raise InputError(f"{uri}: cannot be fetched ({error}). Check the run's id in the MLflow UI.") from None
