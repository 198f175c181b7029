"""What `compare` and `tune` share: a folder that the same command finds again, and a parent run in MLflow."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

from stforecast.config.settings import Settings
from stforecast.drafts import replacing
from stforecast.errors import InputError
from stforecast.workflows import run_folder
from stforecast.workflows.graphing import build_graph
from stforecast.workflows.preparing import prepare
from stforecast.workflows.recording import job_name, record_data
from stforecast.workflows.sourcing import read_sources

if TYPE_CHECKING:
    from stforecast.tracking.runs import Run

# The files count by their content, and the work may go on with other hardware.
MAY_CHANGE = ("data.files", "data.nodes", "data.edges", "train.device", "train.checkpoint_minutes")


class Campaign(NamedTuple):
    folder: Path
    key: str  # its own, and no other's
    run: "Run"


@contextmanager
def open_campaign(
    command: str, settings: Settings, tables: Mapping[str, Any], out: Path | None, own_terms: Mapping[str, Any]
) -> Iterator[Campaign]:
    """Read the data once, so that a fault in it is told once. `own_terms` amend the settings that a rerun must keep."""
    sourced = read_sources(settings, tables)
    examples = prepare(sourced, settings)
    graph, _ = build_graph(examples.training_panel(), sourced, settings)
    fingerprint, schema = examples.windows.panel.fingerprint(), examples.windows.schema
    places = [graph.edges.tolist(), graph.weights.round(3).tolist(), examples.windows.statistics.statics.tolist()]
    terms = {key: value for key, value in settings.flat().items() if not key.startswith(MAY_CHANGE)}
    terms = {key: value for key, value in (terms | dict(own_terms)).items() if value is not None}
    digests = {"the readings": fingerprint, "the graph or the node table": _digest(places)}
    folder = (out or Path("runs", f"{command}-{_digest([terms, digests, version('stforecast')])[:8]}")).absolute()

    if not (identity := folder / f"{command}.json").is_file() and not run_folder.is_free(folder):
        raise InputError(f"{folder} exists, and is not from an earlier '{command}'. Choose another --out.")
    with run_folder.held(folder):
        key, is_new = _identify(identity, json.loads(json.dumps(terms)), digests)

        from stforecast.tracking.runs import tracked_run  # MLflow is slow to load

        with tracked_run(key, is_new, f"{command} · {job_name(settings, schema)}", {"run_folder": str(folder)}) as run:
            run.log_parameters(terms | {"data.fingerprint": fingerprint})
            record_data(run, settings, examples, fingerprint)
            del sourced, examples  # each training reads its own copy
            yield Campaign(folder, key, run)


def refuse_if_trained(folders: Iterable[Path], name: str) -> None:
    """For a backbone of the user's own: results from before an edit of its code would pass for new ones."""
    if trained := [folder for folder in folders if any(folder.glob(f"{run_folder.CHECKPOINTS}/*.ckpt"))]:
        raise InputError(
            f"{trained[0]} holds an earlier training of {name}, whose code may have changed since. If it has not, "
            "add --resume. If it has, give the class a new name, or choose another --out."
        )


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _identify(path: Path, terms: dict[str, Any], digests: dict[str, str]) -> tuple[str, bool]:
    """The key of the parent run, and whether it is new."""
    if is_new := not path.exists():
        with replacing(path) as draft:
            draft.write_text(json.dumps({"key": uuid4().hex, "terms": terms, "digests": digests}, indent=2) + "\n")
    try:
        identity = json.loads(path.read_bytes())
        key, before = identity["key"], dict(identity["terms"])
        changes = [
            f"{name} was {json.dumps(before.get(name))} and is now {json.dumps(terms.get(name))}"
            for name in before | terms
            if before.get(name) != terms.get(name)
        ] or [f"the data has changed, in {part}" for part in digests if digests[part] != identity["digests"][part]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: the file is damaged. Choose another --out.") from None
    if changes:
        raise InputError(
            f"{path.parent} cannot be carried on: {'; '.join(changes)}. Undo that, or choose another --out."
        )
    return key, is_new
