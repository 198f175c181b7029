"""Where runs are tracked. This module does not import MLflow, which is slow to load."""

import os
from pathlib import Path


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path('mlflow.db').absolute()}"


def database_file(uri: str) -> Path | None:
    """The file behind a SQLite store; None for a server."""
    return Path(uri.removeprefix("sqlite:///")).absolute() if uri.startswith("sqlite:///") else None
