"""Experiment tracking. No other package imports MLflow."""

import os

# MLflow reads this when it is imported, and child processes inherit it.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
# By default it would hold up the training for many minutes when a server is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
# Standard output is for results.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
