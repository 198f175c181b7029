"""The saved model: `forecaster.json` for names and settings, `arrays.safetensors` for numbers."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch
from pydantic import TypeAdapter, ValidationError

from stforecast.atomic import atomic_write, is_taken
from stforecast.config.paths import Location
from stforecast.data.frozen import FrozenRule
from stforecast.data.moments import Moments
from stforecast.errors import InputError
from stforecast.features.calendar import Calendar
from stforecast.features.fitted import Features
from stforecast.features.kriging import Kriging
from stforecast.features.node_state import NodeState
from stforecast.features.scaling import Scaler
from stforecast.features.schema import Schema
from stforecast.features.statics import StaticEncoder
from stforecast.features.usual import UsualValues
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.inference.calibration import Calibration
from stforecast.inference.distribution import Distribution
from stforecast.inference.migration import from_format_1
from stforecast.models.analogues import Analogues

FORMAT = 2
MANIFEST = "forecaster.json"
ARRAYS = "arrays.safetensors"
_MOST_MANIFEST_BYTES = 1 << 29  # twice that of the most nodes and steps


class SavedModel(NamedTuple):
    """All that a model folder holds: a Forecaster, with weights in place of its network."""

    schema: Schema
    features: Features
    calibration: Calibration
    distribution: Distribution
    weights: Mapping[str, torch.Tensor]


def write(folder: Location, model: SavedModel) -> None:
    if is_taken(folder):
        raise InputError(f"{folder} exists and is never overwritten. Save the model to a new folder.")
    weights = {name: part.float() if part.dtype == torch.bfloat16 else part for name, part in model.weights.items()}
    features, nodes = model.features, model.features.nodes
    groups = {
        "network": {name: weight.numpy(force=True) for name, weight in weights.items()},
        "scaler": vars(features.scaler),
        "nodes": {"centre": nodes.centre, "scale": nodes.scale, "statics": nodes.statics},
        "moments": nodes.moments._asdict(),
        "frozen": nodes.frozen._asdict(),
        "usual": vars(nodes.usual),
        "graph": {"edges": nodes.graph.edges, "weights": nodes.graph.weights},
        "leaders": nodes.leaders._asdict(),
        "calibration": {name: part for name, part in vars(model.calibration).items() if isinstance(part, np.ndarray)},
        "kriging": model.calibration.kriging._asdict() if model.calibration.kriging else {},
        "analogues": model.calibration.analogues._asdict() if model.calibration.analogues else {},
        "distribution": model.distribution.arrays(),
    }
    arrays = {f"{group}.{name}": array for group, named in groups.items() for name, array in named.items()}
    content = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    manifest = {
        "format": FORMAT,
        "graph": {"lambda_max": nodes.graph.lambda_max},
        "encoders": nodes.encoders,
        "calendar": features.calendar.model_dump(mode="json"),
        "schema": model.schema.model_dump(mode="json"),
    }
    manifest["sha256"] = _checksum(manifest, BytesIO(content))
    with atomic_write(folder) as draft:
        draft.mkdir()
        (draft / ARRAYS).write_bytes(content)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def read(folder: Location) -> SavedModel:
    manifest = _verified(folder)
    arrays = safetensors.numpy.load((folder / ARRAYS).read_bytes())
    try:
        return _unpacked(*from_format_1(manifest, arrays) if manifest["format"] == 1 else (manifest, arrays))
    except ValidationError as error:  # it is whole, so a later version wrote it
        fault = error.errors()[0]
        raise InputError(
            f"{folder}: the model has {'.'.join(map(str, fault['loc']))} = {fault['input']!r:.60}, which this "
            "stforecast does not know. Upgrade stforecast."
        ) from None


def is_of_earlier_format(folder: Location) -> bool:
    """Whether the folder holds a whole model that an earlier version saved."""
    try:
        return bool(_verified(folder)["format"] < FORMAT)
    except InputError:
        return False


def _checksum(manifest: dict[str, Any], arrays: Any) -> str:
    """A checksum of the manifest's meaning and not its bytes, which git may give other line endings."""
    start = partial(hashlib.sha256, json.dumps(manifest, sort_keys=True).encode())
    return hashlib.file_digest(arrays, start).hexdigest()


def _verified(folder: Location) -> dict[str, Any]:
    """The manifest, if both files are whole."""

    def damaged(reason: str) -> InputError:
        return InputError(f"{folder}: the saved model is damaged ({reason}). Copy it again, or train again.")

    def opened(name: str) -> IO[bytes]:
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


def _unpacked(manifest: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> SavedModel:
    groups: dict[str, dict[str, Any]] = {}
    for key, array in arrays.items():
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = array.copy()
    schema = Schema.model_validate(manifest["schema"])
    nodes = NodeState(
        moments=Moments(**groups["moments"]),
        frozen=FrozenRule(**groups["frozen"]),
        usual=UsualValues(**groups["usual"]),
        encoders=TypeAdapter(tuple[StaticEncoder, ...]).validate_python(manifest["encoders"]),
        graph=Graph(schema.nodes, **groups["graph"], **manifest["graph"]),
        leaders=Leaders(**groups["leaders"]),
        **groups["nodes"],
    )
    features = Features(Scaler(**groups["scaler"]), Calendar.model_validate(manifest["calendar"]), nodes)
    weights = {name: torch.from_numpy(array) for name, array in groups["network"].items()}
    kriging = Kriging(**groups["kriging"]) if "kriging" in groups else None
    analogues = Analogues(**groups["analogues"]) if "analogues" in groups else None
    neutral = Calibration.neutral(schema, schema.seen_steps)
    calibration = replace(neutral, **groups["calibration"], kriging=kriging, analogues=analogues)
    distribution = Distribution.normal(schema.quantiles, len(schema.targets))
    if "distribution" in groups:
        distribution = Distribution.of_arrays(groups["distribution"], len(schema.targets))
    return SavedModel(schema, features, calibration, distribution, weights)
