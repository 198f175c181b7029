"""Log a run's model so that MLflow can load and register it, and fetch one back."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient, get_registry_uri
from mlflow.artifacts import download_artifacts
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from stforecast.errors import InputError
from stforecast.features.schema import Schema
from stforecast.tracking.client import reason_of
from stforecast.tracking.labels import model_tags
from stforecast.tracking.relocation import follow_move
from stforecast.tracking.store import database_file, is_store, tracking_uri

_NAME = "model"  # as in runs:/ID/model


def upload_model(
    client: MlflowClient, run_id: str, saved_model: Path, schema: Schema, warn: Callable[[str], object]
) -> str | None:
    """Upload a saved model as a pyfunc, and return the logged model's id if the store keeps such."""
    with TemporaryDirectory() as scratch:
        try:
            from stforecast.tracking.pyfunc import save_pyfunc

            save_pyfunc(saved_model, schema, Path(scratch))
        except Exception as error:
            warn(f"The model is logged without its MLflow wrapper ({type(error).__name__}: {error}).")
            client.log_artifacts(run_id, str(saved_model), _NAME)
            return None
        return _upload(client, run_id, Path(scratch))


def _upload(client: MlflowClient, run_id: str, folder: Path) -> str | None:
    run = client.get_run(run_id)
    if run.outputs and run.outputs.model_outputs:  # by an earlier try at this run
        logged = client.get_logged_model(run.outputs.model_outputs[0].model_id)
    else:
        try:
            logged = client.create_logged_model(run.info.experiment_id, _NAME, run_id, model_tags(run), run.data.params)
        except MlflowException:  # a server before MLflow 3 keeps models among a run's files
            client.log_artifacts(run_id, str(folder), _NAME)
            return None
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    card = Model.load(folder)
    card.run_id, card.model_id, card.artifact_path = run_id, logged.model_id, logged.artifact_location
    card.save(folder / "MLmodel")
    client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    return logged.model_id


def download_model(uri: str, folder: Path) -> Path:
    """Fetch `runs:/ID/model`, `models:/NAME/VERSION`, `models:/NAME@ALIAS` or `models:/ID`."""
    store = tracking_uri()
    database = database_file(store)
    if database and not is_store(database):
        raise InputError(
            f"{uri}: there is no MLflow store at {database}. Set MLFLOW_TRACKING_URI to the one with the model."
        )
    if database:
        follow_move(database)
    try:
        return Path(download_artifacts(uri, dst_path=str(folder), tracking_uri=store, registry_uri=_registry(store)))
    except Exception as error:  # each kind of store raises its own
        raise InputError(
            f"{uri}: cannot be fetched ({reason_of(error)}). Look it up in the MLflow UI, and write it like "
            "runs:/ID/model, models:/NAME/VERSION or models:/NAME@ALIAS."
        ) from None


def _registry(store: str) -> str | None:
    """MLflow's own choice, which on Databricks is Unity Catalog. It does not know of our default store."""
    return get_registry_uri() if any(map(os.environ.get, ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"))) else store
