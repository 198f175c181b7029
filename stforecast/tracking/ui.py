"""Serve the MLflow UI, to this machine only."""

import json
import logging
import os
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn

from stforecast.errors import InputError
from stforecast.tracking.store import database_file, experiment_id, experiment_name, is_store, select, tracking_uri

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_VIEW = "scores"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"
_COLUMNS = ("test/mae", "test/skill_vs_best", "test/coverage", "validation/mae", "cost/parameters", "cost/seconds")


def saved_view() -> dict[str, str]:
    """The experiment tag that holds a view with the main scores as columns. The UI's own default shows none."""
    name, columns = "attributes.`Run Name`", [*(f"metrics.`{score}`" for score in _COLUMNS), "attributes.`Dataset`"]
    state = {
        "selectedColumns": columns,
        "columnOrder": ["0", name, "runDateAndNestInfo", *columns],  # the first holds the tick boxes
        "columnWidths": {name: 380, "metrics.`cost/parameters`": 130},
        "chartsSearchFilter": "^(test/(mae|mae_by_lead|skill_vs_best|coverage)|(train|val)/loss)$",
        "runsHiddenMode": "SHOW_ALL",  # charts would have only the first ten
    }
    view = {"name": "Scores", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    return {_VIEW_TAG: json.dumps(view)}


def serve_ui(port: int) -> NoReturn:
    """Replace this process with MLflow's server, so that Ctrl-C and signals reach it."""
    uri = tracking_uri()
    if uri.startswith(("http:", "https:")):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has its own UI. Open that address in a browser.")
    database = database_file(uri)
    if database and not is_store(database):
        raise InputError(f"{database}: there are no runs here yet. Train first, or set MLFLOW_TRACKING_URI.")
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None
    log.info("Starting the MLflow UI, until Ctrl-C. Open http://%s:%d/%s", _LOOPBACK, port, _page_of_runs(database))
    options = ["--backend-store-uri", uri, "--host", _LOOPBACK, "--port", str(port), "--workers", "1"]
    options += ["--uvicorn-opts", "--log-level warning"]  # or else each request would push the address off the screen
    # One worker and no job runner start in a third of the time and a sixth of the memory.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["PYTHONSAFEPATH"] = "1"  # or else a random.py beside the store would be imported
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)


def _page_of_runs(database: Path | None) -> str:
    """The URL fragment of the experiment's runs. The UI would open on a page about language models."""
    column, wanted = ("experiment_id", given) if (given := experiment_id()) else ("name", experiment_name())
    query = (
        "SELECT experiment_id, EXISTS (SELECT 1 FROM experiment_tags t WHERE t.experiment_id = e.experiment_id "
        f"AND key = ?) FROM experiments e WHERE {column} = ? AND lifecycle_stage = 'active'"
    )
    for experiment, has_view in select(database, query, _VIEW_TAG, wanted) if database else ():
        view = f"&viewStateShareKey={_VIEW}" * has_view
        return f"#/experiments/{experiment}/runs?workflowType=machine_learning{view}"
    return ""
