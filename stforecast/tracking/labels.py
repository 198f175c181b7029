"""The names and tags that tell runs and models apart in the MLflow UI."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from stforecast.tracking.view import COLOUR_TAG, colours

_NAME_KEY, _REPEAT, _OUTCOME, _PARENT = "name_key", "repeat", "outcome", "mlflow.parentRunId"
_MOST_DIFFERENCES, _LONGEST_VALUE = 3, 24


def create_named_run(client: MlflowClient, experiment: str, name: str, tags: Mapping[str, str]) -> str:
    """The id of a new run. If others beside it had the name, it is numbered: `gcn seed 0 #2 · speed +1h`."""
    key = hashlib.sha256(ascii((name, tags.get(_PARENT))).encode()).hexdigest()[:16]
    latest = _namesake(client, experiment, key, "DESC")
    repeat = int(latest.data.tags.get(_REPEAT, 1)) + 1 if latest else 1
    own = {**tags, _NAME_KEY: key} | ({_REPEAT: str(repeat)} if latest else {})
    return client.create_run(experiment, tags=own, run_name=_with(name, f"#{repeat}") if latest else name).info.run_id


def name_differences(client: MlflowClient, run_id: str) -> None:
    """Add to a numbered run's name the settings in which it differs from the first: `gcn seed 0 #2 hidden=64 · …`."""
    run = client.get_run(run_id)
    if _REPEAT in run.data.tags and (first := _namesake(client, run.info.experiment_id, run.data.tags[_NAME_KEY])):
        changed = [
            f"{key.partition('.')[2] or key}={value}"
            for key, value in sorted(run.data.params.items())
            if first.data.params.get(key, value) != value and len(value) <= _LONGEST_VALUE and key != "data.fingerprint"
        ]
        words = " ".join(changed[:_MOST_DIFFERENCES] + ["…"] * (len(changed) > _MOST_DIFFERENCES))
        if words not in run.info.run_name:
            client.update_run(run_id, name=_with(run.info.run_name, words))


def mark_members(client: MlflowClient, parent: str, outcomes: Mapping[str, str]) -> None:
    """Give each child run a colour of its own, and the outcome of its folder's name, or none. A user's colour stays."""
    experiment, query = client.get_run(parent).info.experiment_id, f"tags.`{_PARENT}` = '{parent}'"
    members = client.search_runs([experiment], query, max_results=50_000, order_by=["start_time ASC"])
    taken = {member.data.tags.get(COLOUR_TAG) for member in members}
    free = (colour for colour in colours() if colour not in taken)
    for member in members:
        run_id, tags = member.info.run_id, member.data.tags
        if COLOUR_TAG not in tags:
            client.set_tag(run_id, COLOUR_TAG, next(free))
        outcome = outcomes.get(Path(tags.get("run_folder", "")).name)
        if outcome and outcome != tags.get(_OUTCOME):
            client.set_tag(run_id, _OUTCOME, outcome)
        elif not outcome and _OUTCOME in tags:
            client.delete_tag(run_id, _OUTCOME)


def model_tags(run: Run) -> dict[str, str]:
    """What tells a run's logged model from others. All are named `model`, for the sake of `runs:/ID/model`."""
    given = {name: run.data.params.get(key) for name, key in (("model", "model.name"), ("seed", "train.seed"))}
    given |= {"run": run.info.run_name, "run_folder": run.data.tags.get("run_folder")}
    return {name: value for name, value in given.items() if value}


def _namesake(client: MlflowClient, experiment: str, key: str, order: str = "ASC") -> Run | None:
    query = f"tags.{_NAME_KEY} = '{key}'"
    return next(iter(client.search_runs([experiment], query, max_results=1, order_by=[f"start_time {order}"])), None)


def _with(name: str, words: str) -> str:
    """The name with more words in its first part, which the UI does not cut off."""
    first, separator, rest = name.partition(" · ")
    return f"{first} {words}{separator}{rest}"
