"""Wrap a saved model as an MLflow pyfunc that needs neither pickle nor an installed stforecast."""

import re
import shutil
import warnings
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec
from mlflow.types import Schema as Columns
from mlflow.types.schema import AnyType

from stforecast.features.schema import Schema
from stforecast.inference.answering import LABELS, NODE, TIME
from stforecast.tracking import loader

_LOADER = "stforecast_loader"
_PACKAGE = Path(__file__).parent.parent
_NOT_FOR_FORECASTS = {
    *("fastapi", "optuna", "pytorch-lightning", "rich", "sqlalchemy", "typer", "uvicorn"),
    *("altair", "jinja2", "pillow", "platformdirs", "vl-convert-python"),
    *(
        "beautifulsoup4",
        "clevercsv",
        "h5py",
        "netcdf4",
        "pooch",
        "python-calamine",
        "xarray",
        "zarr",
    ),  # it gets a table
}


def save_pyfunc(saved_model: Path, schema: Schema, folder: Path) -> None:
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        # An example would put readings in the model, and MLflow would load the model once more to try them.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        # One archive is one upload. The name on PyPI is not ours, so the code cannot be a requirement.
        with zipfile.ZipFile(Path(scratch, loader.ARCHIVE), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as code:
            for file in sorted(_PACKAGE.rglob("*")):
                if file.is_file() and file.suffix not in (".pyc", ".parquet"):
                    code.write(file, file.relative_to(_PACKAGE.parent))
        shutil.copyfile(loader.__file__, Path(scratch, f"{_LOADER}.py"))
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=_LOADER,
            data_path=str(saved_model),
            code_paths=[str(file) for file in Path(scratch).iterdir()],
            signature=_signature(schema),
            pip_requirements=_requirements(schema),
        )


def _signature(schema: Schema) -> ModelSignature:
    # MLflow's own types would refuse zoned times, ids that are numbers, and readings that are whole numbers.
    inputs = [ColSpec(AnyType(), name) for name in (TIME, NODE, *schema.variables)]
    bands = [f"q{level}" for level in schema.quantiles if level != 0.5]
    labels = [ColSpec("long" if name == "lead" else "string", name) for name in LABELS]
    number = "double" if any(schema.descriptions[name].is_encoded for name in schema.targets) else "float"
    outputs = [*labels, *(ColSpec(number, name) for name in ("forecast", *bands)), ColSpec("string", "status")]
    return ModelSignature(Columns(inputs), Columns(outputs), ParamSchema([ParamSpec("at", "string", "")]))  # type: ignore[arg-type]


def _requirements(schema: Schema) -> list[str]:
    """The pinned packages that a forecast needs. MLflow's inference takes seconds, and pins builds such as `+cpu`."""
    declared = [
        re.split(r"[^\w.-]", line)[0] for line in metadata.requires("stforecast") or [] if "extra ==" not in line
    ]
    names = [name for name in declared if name.lower() not in _NOT_FOR_FORECASTS]
    pins = []
    for name in names + ["torch-geometric"] * schema.model.name.startswith("pygt-"):
        with suppress(metadata.PackageNotFoundError):  # meant for another platform
            pins.append(f"{name}=={metadata.version(name).partition('+')[0]}")
    return pins
