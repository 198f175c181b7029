"""What a folder's work was begun with, so that it is carried on only with the same settings and the same data."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from stforecast.atomic import atomic_write
from stforecast.config.settings import Settings
from stforecast.errors import InputError
from stforecast.features.dataset import WindowDataset

# Files may move, since their content is compared, and the work may go on with other hardware.
_MAY_CHANGE = {"data.files", "data.nodes", "data.edges", "train.devices", "train.device", "train.checkpoint_minutes"}


def terms_of(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.flat().items() if key not in _MAY_CHANGE}


def digests_of(dataset: WindowDataset) -> dict[str, str]:
    nodes = dataset.windows.features.nodes
    return {
        "the readings": dataset.fingerprint,
        # Weights are rounded, because another processor may give a correlation other last digits.
        "the graph": digest([nodes.graph.edges.tolist(), nodes.graph.weights.round(3).tolist()]),
        "the node table": digest(nodes.statics.tolist()),
    }


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def identify(path: Path, terms: Mapping[str, Any], digests: Mapping[str, str]) -> tuple[str, bool]:
    """The work's key in MLflow, and if it is new. Terms and digests are noted in the file, or checked against it."""
    now = json.loads(json.dumps(terms))
    if is_new := not path.exists():
        with atomic_write(path) as draft:
            draft.write_text(json.dumps({"key": uuid4().hex, "terms": now, "digests": digests}, indent=2) + "\n")
    try:
        identity = json.loads(path.read_bytes())
        key, before = identity["key"], dict(identity["terms"])
        # A setting that came with a later version was at its default.
        before = {term: default for term, default in Settings().flat().items() if term in now} | before
        # One for reading may be set to read as that version did, which the digests then have to confirm.
        before |= {term: now[term] for term in now if term.startswith("data.") and term not in identity["terms"]}
        changes = [
            f"{term} was {json.dumps(before.get(term))} and is now {json.dumps(now.get(term))}"
            for term in before | now
            if before.get(term) != now.get(term)
        ]
        changes += [
            f"the data has changed, in {part}"
            for part in {**digests, **identity["digests"]}
            if digests.get(part) != identity["digests"].get(part)
        ][:1]
    except (OSError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{path}: the file is damaged. Choose another --out.") from None
    if changes:
        raise InputError(
            f"{path.parent} cannot be resumed: {'; '.join(changes)}. Give the data and the settings that "
            f"it began with, which {path.name} lists, or choose another --out."
        )
    return key, is_new
