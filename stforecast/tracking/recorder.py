"""Record a run in MLflow."""

import json
import logging
import math
import re
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from stforecast.errors import redacted
from stforecast.features.schema import Schema
from stforecast.tracking.client import connect, reason_of
from stforecast.tracking.labels import create_named_run, mark_members, name_differences
from stforecast.tracking.models import upload_model

logging.getLogger("mlflow").setLevel(logging.WARNING)

_LONGEST_PARAMETER = 6000
_KEY_TAG = "run_key"

Action = Callable[[MlflowClient, str], object]  # takes the client and the run's id


class Run:
    """An MLflow run that outlasts a failing store.

    While the store is away, calls are queued until `retry`. A call that fails by itself, such as an upload, is kept for
    `retry` too, but holds up no other.
    """

    def __init__(
        self, key: str, is_new: bool, name: str, tags: Mapping[str, str], warn: Callable[[str], object]
    ) -> None:
        self.id: str | None = None
        self._model_id: str | None = None  # of the logged model, which later metrics belong to as well
        self._waiting: deque[Action] = deque()
        self._failed: list[Action] = []
        tags = {tag: redacted(text) for tag, text in tags.items()}
        self._details, self._may_exist, self._warn = (key, name, tags), not is_new, warn
        self._client: MlflowClient | None = None
        self._is_away = self._has_warned = False
        self._parameters: set[str] = set()
        self._last_step = 0.0
        self._call(lambda *_: None)

    @property
    def is_complete(self) -> bool:
        return not (self._waiting or self._failed)

    def retry(self) -> None:
        self._waiting.extendleft(reversed(self._failed))
        self._failed.clear()
        self._send()

    def end(self, status: str) -> None:
        self._call(lambda client, run: client.set_terminated(run, status))
        if self.id and self._is_away:  # or it would stay RUNNING for a fault that has passed
            self._send()

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Log the parameters that the run lacks. A resumed run keeps its own, since MLflow allows no change."""
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in parameters.items()}
        given = [Param(key, redacted(text)[:_LONGEST_PARAMETER]) for key, text in texts.items()]
        self._call(
            lambda client, run: client.log_batch(run, params=[p for p in given if p.key not in self._parameters])
        )
        self._call(name_differences)

    def log_metrics(self, metrics: Mapping[str, float | list[float]], step: int = 0) -> None:
        """Log numbers at `step`, and each list as a curve over the steps 1, 2, …"""
        self._call(lambda client, run: client.log_batch(run, metrics=_points(metrics, step, self._model_id)))

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._call(lambda client, run: client.log_batch(run, tags=[RunTag(*pair) for pair in tags.items()]))

    def mark_members(self, outcomes: Mapping[str, str]) -> None:
        """Colour the child runs, and tag them with the outcomes, which are by the name of the run's folder."""
        self._call(lambda client, run: mark_members(client, run, outcomes))

    def describe(self, markdown: str) -> None:
        """Set the text at the top of the run's page."""
        self.set_tags({"mlflow.note.content": markdown[:_LONGEST_PARAMETER]})

    def log_dataset(self, name: str, fingerprint: str, source: str, profile: Mapping[str, Any]) -> None:
        dataset = Dataset(name[:250], fingerprint, "local", json.dumps({"uri": source}), profile=json.dumps(profile))
        used = DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
        self._call(lambda client, run: client.log_inputs(run, [used]))

    def log_curves(self, history: Sequence[Mapping[str, float]]) -> None:
        """Log the validations that the store does not have yet."""

        def log_new(client: MlflowClient, run: str) -> None:
            new = [dict(scores) for scores in history if scores["step"] > self._last_step]
            if points := [
                point for scores in new for point in _points(scores, int(scores["step"])) if point.key != "step"
            ]:
                client.log_batch(run, metrics=points)
                self._last_step = new[-1]["step"]

        self._call(log_new)

    def log_path(self, path: Path) -> None:
        self._call(lambda client, run: client.log_artifact(run, str(path)))

    def log_files(self, contents: Mapping[str, bytes], folder: str) -> None:
        def upload(client: MlflowClient, run: str) -> None:
            with TemporaryDirectory() as scratch:
                for name, content in contents.items():
                    Path(scratch, name).write_bytes(content)
                client.log_artifacts(run, scratch, folder)

        self._call(upload)

    def log_model(self, saved_model: Path, schema: Schema) -> None:
        """Log a saved model so that MLflow can load and register it."""

        def upload(client: MlflowClient, run: str) -> None:
            self._model_id = upload_model(client, run, saved_model, schema, self._warn)

        self._call(upload)

    def _call(self, action: Action) -> None:
        self._waiting.append(action)
        if not self._is_away:
            self._send()

    def _send(self) -> None:
        try:
            if self._client is None or self.id is None:
                self._client, self.id = self._attach()
            while self._waiting:
                self._try(self._waiting[0], self._client, self.id)
                self._waiting.popleft()
            self._is_away = False
        except Exception as error:  # each kind of store raises its own
            if not self._is_away:
                self._warn(f"MLflow cannot be reached, so the run goes on without it for now. {reason_of(error)}")
            self._is_away = True

    def _try(self, action: Action, client: MlflowClient, run: str) -> None:
        """Do the action, or set it aside. This raises only if the store is away."""
        try:
            action(client, run)
        except Exception as error:
            client.get_run(run)
            if not self._has_warned:
                self._warn(f"MLflow did not take a part of the run, and gets the rest. {reason_of(error)}")
            self._has_warned = True
            self._failed.append(action)

    def _attach(self) -> tuple[MlflowClient, str]:
        """The client, and the id of the run with this key, which is created or reopened."""
        (key, name, tags), (client, experiment) = self._details, connect()
        found = client.search_runs([experiment], f"tags.{_KEY_TAG} = {key!r}") if self._may_exist else []
        self._may_exist = True
        if not found:
            return client, create_named_run(client, experiment, name, tags | {_KEY_TAG: key})
        run_id = found[0].info.run_id
        client.update_run(run_id, "RUNNING")
        if "failure" in found[0].data.tags:
            client.delete_tag(run_id, "failure")
        self._parameters = set(found[0].data.params)
        self._last_step = max((point.step for point in client.get_metric_history(run_id, "val/loss")), default=0)
        return client, run_id


def _points(metrics: Mapping[str, float | list[float]], step: int, model_id: str | None = None) -> list[Metric]:
    now = int(time.time() * 1000)
    return [
        Metric(re.sub(r"[^\w/-]", "_", name)[:250], value, now, at, None if isinstance(values, list) else model_id)
        for name, values in metrics.items()
        for at, value in (enumerate(values, 1) if isinstance(values, list) else [(step, values)])
        if not math.isnan(value)
    ]
