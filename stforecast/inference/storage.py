"""The saved model: `forecaster.json` for names and settings, `arrays.safetensors` for numbers."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch
from pydantic import ValidationError

from stforecast.atomic import atomic_write, is_taken
from stforecast.data.frozen import FrozenRule
from stforecast.errors import InputError
from stforecast.features.calendar import Calendar
from stforecast.features.scaling import Scaler
from stforecast.features.schema import Schema
from stforecast.features.statistics import Statistics
from stforecast.features.usual import Profile
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.inference.calibration import Calibration

FORMAT = 1
MANIFEST = "forecaster.json"
ARRAYS = "arrays.safetensors"
_MOST_MANIFEST_BYTES = 1 << 29  # twice that of the most nodes and steps


class Parts(NamedTuple):
    schema: Schema
    statistics: Statistics
    graph: Graph
    leaders: Leaders
    calibration: Calibration
    lambda_max: float
    weights: Mapping[str, torch.Tensor]


def write(folder: Path, parts: Parts) -> None:
    if is_taken(folder):
        raise InputError(f"{folder} exists and is never overwritten. Save the model to a new folder.")
    weights = {name: part.float() if part.dtype == torch.bfloat16 else part for name, part in parts.weights.items()}
    arrays = {f"network.{name}": weight.numpy(force=True) for name, weight in weights.items()}
    arrays |= {"graph.edges": parts.graph.edges, "graph.weights": parts.graph.weights}
    arrays |= {"nodes.statics": parts.statistics.statics, "nodes.units": parts.statistics.units}
    arrays |= {f"leaders.{name}": array for name, array in parts.leaders._asdict().items()}
    arrays["bands.stretch"] = parts.calibration.stretch
    for group in ("frozen", "scaler", "profile"):
        fitted = getattr(parts.statistics, group)
        arrays |= {f"{group}.{field.name}": getattr(fitted, field.name) for field in fields(fitted)}
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    manifest = {
        "format": FORMAT,
        "lambda_max": parts.lambda_max,
        "calendar": parts.statistics.calendar.model_dump(mode="json"),
        "schema": parts.schema.model_dump(mode="json"),
    }
    manifest["sha256"] = _checksum(manifest, BytesIO(content))
    with atomic_write(folder) as draft:
        draft.mkdir()
        (draft / ARRAYS).write_bytes(content)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def read(folder: Path) -> Parts:
    manifest = _verified(folder)
    try:
        return _parts(manifest, safetensors.numpy.load((folder / ARRAYS).read_bytes()))
    except ValidationError as error:  # it is whole, so a later version wrote it
        fault = error.errors()[0]
        raise InputError(
            f"{folder}: the model has {'.'.join(map(str, fault['loc']))} = {fault['input']!r:.60}, which this "
            "stforecast does not know. Upgrade stforecast."
        ) from None


def _checksum(manifest: dict[str, Any], arrays: BufferedReader | BytesIO) -> str:
    """Of the manifest's meaning and not its bytes, which git may give other line endings."""
    start = partial(hashlib.sha256, json.dumps(manifest, sort_keys=True).encode())
    return hashlib.file_digest(arrays, start).hexdigest()


def _verified(folder: Path) -> dict[str, Any]:
    """The manifest, if both files are whole."""

    def damaged(reason: str) -> InputError:
        return InputError(f"{folder}: the saved model is damaged ({reason}). Copy it again, or train again.")

    def opened(name: str) -> BufferedReader:
        try:
            return (folder / name).open("rb")
        except OSError as error:
            raise damaged(f"{name}: {error.strerror}") from None

    with opened(MANIFEST) as file:
        try:
            manifest = json.loads(file.read(_MOST_MANIFEST_BYTES))
            is_newer = manifest["format"] > FORMAT
        except (ValueError, KeyError, TypeError, RecursionError):
            raise damaged(f"{MANIFEST} is cut short, or is another kind of file") from None
    if is_newer:
        raise InputError(
            f"{folder}: the model has format {manifest['format']}, and this stforecast reads up to format {FORMAT}. "
            "Upgrade stforecast."
        )
    with opened(ARRAYS) as file:
        if manifest.pop("sha256", None) != _checksum(manifest, file):
            raise damaged(f"{MANIFEST} and {ARRAYS} fail their checksum")
    return manifest


def _parts(manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Parts:
    groups: dict[str, dict[str, Any]] = {}
    for key, array in arrays.items():
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = array.copy()
    schema = Schema.model_validate(manifest["schema"])
    statistics = Statistics(
        FrozenRule(**groups["frozen"]),
        Scaler(**groups["scaler"]),
        Calendar.model_validate(manifest["calendar"]),
        Profile(**groups["profile"]),
        **groups["nodes"],
    )
    weights = {name: torch.from_numpy(array) for name, array in groups["network"].items()}
    graph, leaders = Graph(schema.nodes, **groups["graph"]), Leaders(**groups["leaders"])
    calibration = Calibration(groups["bands"]["stretch"], schema.seen_steps)
    return Parts(schema, statistics, graph, leaders, calibration, manifest["lambda_max"], weights)
