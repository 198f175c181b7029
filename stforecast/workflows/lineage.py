"""The model that an update starts from, and how its own run is known."""

import hashlib
import json
from contextlib import suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ruamel.yaml import YAML

from stforecast.config.paths import Location, location
from stforecast.inference.forecaster import Forecaster
from stforecast.models.backbones import BackboneFactory
from stforecast.workflows.predict import load
from stforecast.workflows.run_folder import METRICS, MODEL


class Parent(NamedTuple):
    forecaster: Forecaster
    name: str  # as it was given
    folder: Path | None  # of its run, or else its own
    run_id: str | None  # in MLflow

    @property
    def tags(self) -> dict[str, str]:
        return {"updated_from": self.name} | ({"updated_from_run": self.run_id} if self.run_id else {})

    @property
    def digest(self) -> str:
        """A digest of what it has learnt. An alias may have moved on by the time that a run resumes."""
        digest = hashlib.sha256(self.forecaster.features.nodes.usual.table.tobytes())
        for _, weight in sorted(self.forecaster.network.state_dict().items()):
            digest.update(weight.float().numpy(force=True).tobytes())
        return digest.hexdigest()[:16]


def open_parent(model: str | PathLike[str] | Forecaster, backbone: BackboneFactory | None) -> Parent:
    if isinstance(model, Forecaster):
        run_id = model.metrics.get("mlflow_run_id") or (_run_of_folder(model.run_folder) if model.run_folder else None)
        return Parent(model, str(model.run_folder or "(a model given in Python)"), model.run_folder, run_id)
    if str(model).startswith(("runs:/", "models:/")):
        from stforecast.tracking.models import download_model  # MLflow is slow to load

        with TemporaryDirectory() as scratch:
            copy = download_model(str(model), Path(scratch))
            run_id = str(model).split("/")[1] if str(model).startswith("runs:/") else _run_of_card(copy)
            return Parent(load(copy, backbone), str(model), None, run_id)
    forecaster, folder = load(model, backbone), location(model, Path())
    if isinstance(folder, Path) and folder.name == MODEL and (folder.parent / METRICS).is_file():
        folder = folder.parent
    return Parent(forecaster, str(folder), folder if isinstance(folder, Path) else None, _run_of_folder(folder))


def _run_of_folder(folder: Location) -> str | None:
    """The run that a run folder's metrics name."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads((folder / METRICS).read_bytes())["mlflow_run_id"]
    return None


def _run_of_card(folder: Path) -> str | None:
    """The run that a logged model's card names."""
    card = folder / "MLmodel"
    return YAML(typ="safe").load(card).get("run_id") if card.is_file() else None
