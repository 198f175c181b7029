"""The only home of MLflow."""

import os

# MLflow reads this when it is imported, and child processes inherit it.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
