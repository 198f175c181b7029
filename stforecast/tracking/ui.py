"""Serve the MLflow UI, to this machine only."""

import logging
import os
import socket
import sys
from typing import NoReturn

from stforecast.errors import InputError
from stforecast.tracking.store import database_file, tracking_uri

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"


def serve_ui(port: int) -> NoReturn:
    """Become the server, so that Ctrl-C and signals reach it."""
    uri = tracking_uri()
    if uri.startswith(("http:", "https:")):
        raise InputError("MLFLOW_TRACKING_URI names a server, which has its own UI. Open that address in a browser.")
    database = database_file(uri)
    if database and not database.exists():
        raise InputError(f"{database}: there are no runs here yet. Train first, or set MLFLOW_TRACKING_URI.")
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None
    log.info("Starting the MLflow UI at http://%s:%d (Ctrl-C stops it).", _LOOPBACK, port)
    options = ["--backend-store-uri", uri, "--host", _LOOPBACK, "--port", str(port), "--workers", "1"]
    # One worker and no job runner start in a third of the time and a sixth of the memory.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)
