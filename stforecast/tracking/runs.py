"""Record a run in MLflow."""

import json
import logging
import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from stforecast.tracking.client import connect, reason_of

log = logging.getLogger(__name__)
logging.getLogger("mlflow").setLevel(logging.WARNING)

_LONGEST_PARAMETER = 6000
_KEY_TAG = "run_key"


class Pruned(Exception):
    """A trial was stopped because it was behind, which is no failure."""


class Run:
    """An MLflow run that outlasts a failing store: once a call fails, the rest are queued until `retry`."""

    def __init__(self, key: str, is_new: bool, name: str, tags: Mapping[str, str]) -> None:
        self.id: str | None = None
        self.model_id: str | None = None  # of the logged model, which later metrics belong to as well
        self._waiting: deque[Callable[[MlflowClient, str], object]] = deque()
        self._details, self._may_exist = (key, name, dict(tags)), not is_new
        self._client: MlflowClient | None = None
        self._trouble: str | None = None
        self._parameters: set[str] = set()
        self._last_step = 0.0
        self.call(lambda *_: None)

    @property
    def is_complete(self) -> bool:
        return not self._waiting

    def call(self, action: Callable[[MlflowClient, str], object]) -> None:
        """Do something with the client and the run's id, now or when the store is back."""
        self._waiting.append(action)
        if self._trouble is None:
            self.retry()

    def retry(self) -> None:
        try:
            if self._client is None or self.id is None:
                self._client, self.id = self._attach()
            while self._waiting:
                self._waiting[0](self._client, self.id)
                self._waiting.popleft()
            self._trouble = None
        except Exception as error:  # each kind of store raises its own
            if self._trouble is None:
                log.warning("MLflow cannot be reached, so the run goes on without it for now. %s", reason_of(error))
            self._trouble = reason_of(error)

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Log the parameters that the run lacks. A resumed run keeps its own, since MLflow allows no change."""
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in parameters.items()}
        given = [Param(key, text[:_LONGEST_PARAMETER]) for key, text in texts.items()]
        self.call(lambda client, run: client.log_batch(run, params=[p for p in given if p.key not in self._parameters]))

    def log_metrics(self, metrics: Mapping[str, float | list[float]], step: int = 0) -> None:
        """Log numbers at `step`, and each list as a curve over the steps 1, 2, …"""
        self.call(lambda client, run: client.log_batch(run, metrics=_points(metrics, step, self.model_id)))

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self.call(lambda client, run: client.log_batch(run, tags=[RunTag(*pair) for pair in tags.items()]))

    def describe(self, markdown: str) -> None:
        """Set the text at the top of the run's page."""
        self.set_tags({"mlflow.note.content": markdown[:_LONGEST_PARAMETER]})

    def log_dataset(self, name: str, fingerprint: str, source: str, profile: Mapping[str, Any]) -> None:
        dataset = Dataset(name[:250], fingerprint, "local", json.dumps({"uri": source}), profile=json.dumps(profile))
        used = DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
        self.call(lambda client, run: client.log_inputs(run, [used]))

    def log_curves(self, history: Sequence[Mapping[str, float]]) -> None:
        """Log the validations that the store does not have yet."""

        def log_new(client: MlflowClient, run: str) -> None:
            new = [dict(scores) for scores in history if scores["step"] > self._last_step]
            if points := [
                point for scores in new for point in _points(scores, int(scores["step"])) if point.key != "step"
            ]:
                client.log_batch(run, metrics=points)
                self._last_step = new[-1]["step"]

        self.call(log_new)

    def log_path(self, path: Path) -> None:
        self.call(lambda client, run: client.log_artifact(run, str(path)))

    def log_files(self, contents: Mapping[str, bytes], folder: str) -> None:
        def upload(client: MlflowClient, run: str) -> None:
            with TemporaryDirectory() as scratch:
                for name, content in contents.items():
                    Path(scratch, name).write_bytes(content)
                client.log_artifacts(run, scratch, folder)

        self.call(upload)

    def _attach(self) -> tuple[MlflowClient, str]:
        """The client, and the id of the run with this key, which is created or reopened."""
        (key, name, tags), (client, experiment) = self._details, connect()
        found = client.search_runs([experiment], f"tags.{_KEY_TAG} = {key!r}") if self._may_exist else []
        self._may_exist = True
        if not found:
            return client, client.create_run(experiment, tags=tags | {_KEY_TAG: key}, run_name=name).info.run_id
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


@contextmanager
def tracked_run(
    key: str | None, is_new: bool, name: str, tags: Mapping[str, str], parent: str | None = None
) -> Iterator[Run]:
    """A run that ends as FINISHED, FAILED or KILLED, as the block does.

    The same `key` carries on with the same run. Work that cannot be resumed has none.
    """
    tags = {**tags, "mlflow.parentRunId": parent} if parent else tags
    run, status = Run(key or uuid4().hex, is_new, name, tags), "KILLED"
    try:
        yield run
        status = "FINISHED"
    except Pruned:
        run.set_tags({"pruned": "true"})
        raise
    except Exception as error:
        status = "FAILED"
        run.set_tags({"failure": str(error)[:1000]})
        raise
    finally:
        run.call(lambda client, run_id: client.set_terminated(run_id, status))
    if not run.is_complete:
        mend = " To send the rest later, add --resume and its --out." if key else ""
        log.warning("The run is in its folder, but not all in MLflow.%s", mend)
