"""Serve the MLflow UI, to this machine only."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import urlencode

from stforecast.errors import ForecastError, InputError
from stforecast.tracking.relocation import follow_move
from stforecast.tracking.store import database_file, experiment_id, experiment_name, is_store, tracking_uri
from stforecast.tracking.view import VIEW, VIEW_TAG, experiment_tags

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_LAST_LINES = 15  # of the server's output, which is shown only if it fails


def serve_ui(port: int) -> None:
    """Run MLflow's server until a signal stops this process, and print its address once it answers."""
    uri = tracking_uri()
    if uri.startswith(("http:", "https:")):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has its own UI. Open that address in a browser.")
    if database := database_file(uri):
        if not is_store(database):
            raise InputError(f"{database}: there are no runs here yet. Train first, or set MLFLOW_TRACKING_URI.")
        follow_move(database)
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None
    options = ["--backend-store-uri", uri, "--host", _LOOPBACK, "--port", str(port), "--workers", "1"]
    command = [sys.executable, "-m", "mlflow", "server", *options, "--uvicorn-opts", "--log-level warning"]
    # One worker and no job runner start in a third of the time and a sixth of the memory.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["PYTHONSAFEPATH"] = "1"  # or else a random.py beside the store would be imported
    with (
        TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            _announce(server, port)
            server.wait()
        finally:
            server.terminate()
        output.seek(0)
        last_words = "".join(output.readlines()[-_LAST_LINES:])
    raise ForecastError(f"MLflow's server has ended with status {server.returncode}.\n{last_words}".strip())


def _announce(server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        try:
            page = _page_of_runs(port)
        except OSError:
            time.sleep(0.2)
            continue
        log.info("The MLflow UI is at http://%s:%d/%s", _LOOPBACK, port, page)
        advice = "Press 'Override saved view' there once, and the score columns stay. " * (VIEW in page)
        # The UI keeps this choice in the browser, and heeds no tag of the experiment.
        log.info("%sIf a link leads to traces, choose 'Model training' at the top left. Ctrl-C ends it.", advice)
        return


def _page_of_runs(port: int) -> str:
    """The URL fragment of the experiment's runs. The UI would open on a page about language models."""
    if given := experiment_id():
        found = _ask(port, "GET", f"get?{urlencode({'experiment_id': given})}")
    else:
        found = _ask(port, "GET", f"get-by-name?{urlencode({'experiment_name': experiment_name()})}")
    experiment = found.get("experiment", {})
    if experiment.get("lifecycle_stage") != "active":
        return ""
    page = f"#/experiments/{experiment['experiment_id']}/runs?workflowType=machine_learning"
    if VIEW_TAG not in [tag["key"] for tag in experiment.get("tags", [])]:
        return page
    for key, value in experiment_tags().items():  # an earlier version's lack columns
        _ask(port, "POST", "set-experiment-tag", experiment_id=experiment["experiment_id"], key=key, value=value)
    return f"{page}&viewStateShareKey={VIEW}"


def _ask(port: int, method: str, path: str, **body: str) -> dict[str, Any]:
    """The answer of MLflow's REST interface about experiments, which is empty if it refuses."""
    with closing(HTTPConnection(_LOOPBACK, port, timeout=60)) as connection:
        text, headers = json.dumps(body) if body else None, {"Content-Type": "application/json"}
        connection.request(method, f"/api/2.0/mlflow/experiments/{path}", text, headers)
        response = connection.getresponse()
        return json.load(response) if response.status == 200 else {}
