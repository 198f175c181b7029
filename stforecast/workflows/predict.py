"""Open a saved model, and forecast with it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Unpack

from stforecast.config.own_backbone import load_backbone
from stforecast.config.paths import Location, location
from stforecast.config.question import Asked
from stforecast.data.sources import Source
from stforecast.errors import InputError
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.storage import ARRAYS, MANIFEST
from stforecast.models.backbones import BackboneFactory
from stforecast.workflows.run_folder import METRICS, MODEL

if TYPE_CHECKING:
    import xarray as xr


def load(model: str | PathLike[str] | Forecaster, backbone: str | BackboneFactory | None = None) -> Forecaster:
    """Open a run or model folder, an address of one, or a `runs:/` or `models:/` URI. Give your `backbone` again."""
    if isinstance(model, Forecaster):
        return model
    backbone = None if backbone is None else load_backbone(backbone)
    if str(model).startswith(("runs:/", "models:/")):
        from stforecast.tracking.models import download_model  # MLflow is slow to load

        with TemporaryDirectory() as scratch:
            return _load_folder(download_model(str(model), Path(scratch)), model, backbone)
    forecaster = _load_folder(path := location(model), model, backbone)
    return replace(forecaster, run_folder=path) if isinstance(path, Path) and (path / METRICS).is_file() else forecaster


def _load_folder(path: Location, model: object, backbone: BackboneFactory | None) -> Forecaster:
    # The last is where an MLflow model keeps ours.
    for folder in (path, path / MODEL, path / "data" / MODEL):
        if _is_there(folder / MANIFEST) or _is_there(folder / ARRAYS):
            return Forecaster.load(folder, backbone)
    raise InputError(f"{model}: there is no saved model here. Name the folder of a finished run, or its model folder.")


def _is_there(file: Location) -> bool:
    return os.path.lexists(file) if isinstance(file, Path) else file.exists()


def predict(
    model: str | PathLike[str] | Forecaster,
    data: Source | Sequence[Source],
    at: object = None,
    settings: Mapping[str, Any] | None = None,
    *,
    nodes: Source | None = None,
    edges: Source | None = None,
    places: Source | None = None,
    **asked: Unpack[Asked],
) -> "xr.Dataset":
    """`load(model).predict(data, ...)`."""
    return load(model).predict(data, at, settings, nodes=nodes, edges=edges, places=places, **asked)
